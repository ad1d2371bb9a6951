"""A process that imports torch and transformers once, and then forks itself for each step that needs them.

Those imports take seconds, which on a CPU can be most of a small step. The server never runs a step or computes
anything itself, so every fork begins in the same state, and nothing passes from one step to the next.
"""

import atexit
import gc
import json
import os
import signal
import subprocess
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path

from eft import cli
from eft.machine import die_with_parent

PYTHON = (sys.executable, "-P")  # -P keeps the working folder off the import path


class Fork:
    """A running step. It has the parts of `subprocess.Popen` that we use."""

    def __init__(self, channel: Connection) -> None:
        self._channel = channel
        self.returncode: int | None = None

    def poll(self) -> int | None:
        if self.returncode is None and self._channel.poll():
            self.wait()
        return self.returncode

    def wait(self) -> int:
        try:
            self.returncode = int(self._channel.recv_bytes())
        except (EOFError, ConnectionError):  # the server has died, and the step with it
            self._channel.close()
            self.returncode = 1
        return self.returncode


class ForkServer:
    """Runs one step at a time. The server's process starts when it is first needed, and again if it has died."""

    def __init__(self, variables: Mapping[str, str], set_up: Callable[[], None]) -> None:
        """`set_up` is called in the server's process before Python starts there."""
        self._variables = variables
        self._set_up = set_up
        self._running: tuple[subprocess.Popen[bytes], Connection] | None = None

    def start(self) -> Connection:
        """Have the server begin its imports, without waiting for them. Return the channel to it."""
        if self._running and (self._running[1].closed or self._running[0].poll() is not None):
            self.close()
        if self._running is None:
            ours, theirs = Pipe()
            with theirs:
                command = [*PYTHON, "-m", __name__, str(theirs.fileno())]
                process = subprocess.Popen(
                    command, env=self._variables, pass_fds=[theirs.fileno()], preexec_fn=self._enter_the_server
                )
            self._running = (process, ours)
        return self._running[1]

    def _enter_the_server(self) -> None:
        self._set_up()
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])  # Ctrl-C is for the step and for us to handle

    def fork(self, arguments: Sequence[str], log: Path | None = None) -> Fork:
        """Start `eft` with these arguments. Its output is added to `log`, or else goes where ours does."""
        channel = self.start()
        channel.send_bytes(json.dumps([arguments, str(log) if log else None]).encode())
        return Fork(channel)

    def close(self) -> None:
        """End the server. A step that is still running then gets SIGTERM, and is waited for."""
        if self._running is None:
            return
        process, channel = self._running
        self._running = None
        process.kill()
        process.wait()
        with channel, suppress(EOFError, OSError):
            while True:  # the step holds the other end open for as long as it lives
                channel.recv_bytes()


def _serve(channel: Connection) -> None:
    """Fork for each request, and answer with the step's exit status."""
    from eft.models import hardware

    import_module("eft.models.loading")
    # A fork cannot use a GPU that its parent has looked at. Here is one only if nvidia-smi did not list it.
    can_share_imports = hardware.device().type == "cpu"
    gc.freeze()  # keeps the collector from dirtying, and so copying, the shared pages
    atexit.register(gc.unfreeze)  # or Triton would find its objects alive at exit, and print a page about leaks
    while True:
        try:
            arguments, log = json.loads(channel.recv_bytes())
        except EOFError:
            return
        step = _fork()
        if step == 0:
            _run_step(arguments, log, can_share_imports)
            return
        status = os.waitstatus_to_exitcode(os.waitpid(step, 0)[1])
        channel.send_bytes(str(status).encode())


def _fork() -> int:
    """As `os.fork`, but the new process gets SIGTERM, on which training saves first, when the server dies."""
    server = os.getpid()
    sys.stdout.flush()  # else each fork would print it again
    with warnings.catch_warnings():
        # The only threads are the idle ones of OpenBLAS and of Arrow's allocator, and both libraries handle a fork.
        warnings.filterwarnings("ignore", ".* is multi-threaded", DeprecationWarning)
        step = os.fork()
    if step == 0:
        die_with_parent(signal.SIGTERM)
        if os.getppid() != server:  # it died before that took effect
            os._exit(1)
    return step


def _run_step(arguments: list[str], log: str | None, can_share_imports: bool) -> None:
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    if log:
        with Path(log).open("ab") as file:
            os.dup2(file.fileno(), sys.stdout.fileno())
            os.dup2(file.fileno(), sys.stderr.fileno())
    if not can_share_imports:
        os.execv(sys.executable, [*PYTHON, "-m", "eft", *arguments])
    sys.argv = ["eft", *arguments]
    cli.main()


if __name__ == "__main__":
    _descriptor = int(sys.argv[1])
    os.set_inheritable(_descriptor, False)
    os.dup(_descriptor)  # never closed, so that the channel stays open until a step's process has wholly ended
    _serve(Connection(_descriptor))
