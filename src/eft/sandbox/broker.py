"""The supervisor's answers to the system calls that seccomp holds for a job's confined processes."""

import array
import errno
import json
import os
import select
import socket
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

from eft.sandbox import notification, syscalls
from eft.sandbox.job import Job
from eft.sandbox.mediator import Denied, Mediator
from eft.sandbox.notification import HeldCall

_MESSAGE_BYTES = 1 << 16
_MAX_DENIALS = 8


def hand_over(broker: int, listener: int | None, scratch: Path, sessions: bool) -> None:
    """In a process that has just been confined: pass its listener to the broker, and keep neither descriptor."""
    with socket.socket(fileno=broker) as channel:
        if listener is not None:
            message = json.dumps([os.getpid(), str(scratch), sessions]).encode()
            channel.sendmsg([message], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [listener]))])
            os.close(listener)


class Broker:
    """Listens to every confined process of one job.

    Once it stops answering, none of them can start a session or change its group. That is what lets the supervisor
    kill them all, however fast they fork.
    """

    def __init__(self, job: Job, poller: select.poll, cleanup: ExitStack) -> None:
        self._arrivals, self._entrance = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._poller = poller
        self._cleanup = cleanup
        self._job = job
        self._mediators: dict[int, Mediator] = {}  # by listener
        self._names = {number: name for name, number in syscalls.numbers().items()}
        self.denied: list[str] = []
        self.private_folders: list[Path] = []  # they stand in for /dev/shm
        poller.register(self._arrivals, select.POLLIN)

    @property
    def entrance(self) -> int:
        """The descriptor that `hand_over` takes."""
        return self._entrance.fileno()

    def serve(self, descriptor: int, events: int) -> None:
        """Deal with what the poller has reported for a descriptor of ours."""
        if descriptor == self._arrivals.fileno():
            self._admit()
        elif events & select.POLLIN:
            with suppress(FileNotFoundError):  # the caller was interrupted or killed meanwhile
                self._answer(HeldCall.receive(descriptor))
        else:  # all of its processes have ended
            self._poller.unregister(descriptor)
            del self._mediators[descriptor]
            os.close(descriptor)

    def _admit(self) -> None:
        message, (listener,), *_ = socket.recv_fds(self._arrivals, _MESSAGE_BYTES, 1)
        first, scratch, sessions = json.loads(message)
        self._mediators[listener] = Mediator(self._job, first, Path(scratch), sessions, self._private_folder)
        notification.speed_up(listener)
        self._poller.register(listener, select.POLLIN)

    def _private_folder(self) -> Path:
        folder = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="eft-shm-")))
        self.private_folders.append(folder)
        return folder

    def _answer(self, call: HeldCall) -> None:
        try:
            value = self._mediators[call.listener].decide(self._names[call.number], call)
        except Denied as denial:
            if str(denial) not in self.denied and len(self.denied) < _MAX_DENIALS:
                self.denied.append(str(denial))
            call.answer(None, errno.EPERM)
        except OSError as error:
            call.answer(None, error.errno or errno.EINVAL)
        except (ValueError, OverflowError):  # the arguments make no sense
            call.answer(None, errno.EINVAL)
        else:
            call.answer(value)
