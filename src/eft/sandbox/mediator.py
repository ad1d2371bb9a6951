"""What a confined process is allowed beyond what Landlock and seccomp can express.

A call is left to the kernel only where that is safe whatever its pointers then lead to. Otherwise we carry it out
ourselves, on a file or socket that we have opened and checked.
"""

import ctypes
import errno
import os
import re
import socket
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import psutil

from eft.sandbox import syscalls
from eft.sandbox.job import Job
from eft.sandbox.notification import HeldCall, as_int, status_number

_AT_FDCWD = -100
_AT_SYMLINK_NOFOLLOW = 0x100
_TWO_TIMES_BYTES = 32
_ADDRESS_BYTES = 110  # a sockaddr_un: two bytes of family, then the path
_SHARED_MEMORY = re.compile(r"/dev/shm/(?!\.\.?$)([^/]+)")
_PROCESS_FILE = re.compile(
    r"/proc/(self|thread-self|[0-9]+)(/task/[0-9]+)?/"
    r"(stat|statm|status|cmdline|comm|maps|smaps|smaps_rollup|io|limits|cgroup|cpuset|auxv|mounts|mountinfo)"
)
_OPEN_FLAGS = os.O_ACCMODE | os.O_CREAT | os.O_EXCL | os.O_TRUNC | os.O_APPEND
_REASONS = {name: reason for reason, names in syscalls.DENIED.items() for name in names.split()}
_OTHERS_SOCKETS = "Unix sockets outside the scratch folder"
_LIBC = ctypes.CDLL(None, use_errno=True)


class Denied(Exception):
    """The message says what was denied, in words for the user and the model."""


@dataclass(frozen=True)
class Mediator:
    """Decides the held calls of one confined process and of all that it starts."""

    job: Job
    first: int  # that process's id
    scratch: Path
    sessions: bool  # whether they may leave their process group
    new_folder: Callable[[], Path]  # makes one that they cannot reach, and that ends with the job

    def decide(self, name: str, call: HeldCall) -> int | None:
        """The call's result, or None to leave it to the kernel. Raises Denied, or the OSError that it ends with."""
        a = call.arguments
        match name:
            case "openat":
                return self._open(call, path=a[1], flags=as_int(a[2]))
            case "open":
                return self._open(call, path=a[0], flags=as_int(a[1]))
            case "linkat":
                return self._on_shared_memory(os.link, call, a[1], a[3])
            case "link":
                return self._on_shared_memory(os.link, call, a[0], a[1])
            case "unlinkat":
                return self._on_shared_memory(os.unlink, call, a[1])
            case "unlink":
                return self._on_shared_memory(os.unlink, call, a[0])
            case "chmod":
                return self._chmod(call, _AT_FDCWD, path=a[0], mode=a[1])
            case "fchmod":
                return self._chmod(call, a[0], path=0, mode=a[1])
            case "fchmodat":
                return self._chmod(call, a[0], path=a[1], mode=a[2])
            case "fchmodat2":
                return self._chmod(call, a[0], path=a[1], mode=a[2], flags=a[3])
            case "utimensat":
                return self._set_times(call, a[0], path=a[1], times=a[2], flags=a[3])
            case "bind":
                self._check_socket_name(_socket_name(call))  # Landlock checks where a file is made
            case "listen":
                return self._listen(call, a[0])
            case "connect":
                return self._connect(call, a[0], _socket_name(call))
            case "setsid" | "setpgid":
                if not self.sessions:
                    raise Denied("starting a session or process group, in a program that is timed")
            case _ if name in syscalls.SIGNALS:
                if name == "pidfd_send_signal" or not self._may_signal(call, as_int(a[0])):
                    raise Denied("signals to other processes")
            case _:
                raise Denied(_REASONS[name])
        return None

    # Shared memory and /proc

    @cached_property
    def _shared_memory(self) -> Path:
        """Stands in for /dev/shm, where the C library keeps semaphores and shared memory."""
        return self.new_folder()

    def _open(self, call: HeldCall, path: int, flags: int) -> int | None:
        name = _path_if_readable(call, path)
        if match := _SHARED_MEMORY.fullmatch(name):
            return call.give(os.open(self._shared_memory / match[1], flags & _OPEN_FLAGS, 0o600), flags)
        if match := _PROCESS_FILE.fullmatch(name):
            who, task, file = match.groups("")
            pid = call.process if who == "self" else call.thread if who == "thread-self" else int(who)
            if self._is_ours(call, pid):
                access = flags & os.O_ACCMODE if file == "comm" else os.O_RDONLY  # CUDA names its threads there
                return call.give(os.open(f"/proc/{pid}{task}/{file}", access), flags)
            if file == "stat":  # psutil reads every process's to find its children, and skips those that are gone
                raise FileNotFoundError(errno.ENOENT, name)
        return None

    def _on_shared_memory(self, action: Callable[..., None], call: HeldCall, *paths: int) -> int | None:
        matches = [_SHARED_MEMORY.fullmatch(_path_if_readable(call, path)) for path in paths]
        if not all(matches):
            return None
        action(*(self._shared_memory / match[1] for match in matches if match))
        return 0

    # Files' metadata

    def _chmod(self, call: HeldCall, folder: int, path: int, mode: int, flags: int = 0) -> int:
        reason = "changing permissions outside the scratch folder"
        with self._own_file(call, folder, call.path_at(path) if path else "", flags, reason) as file:
            kept = stat.S_IRWXU if file.is_dir() else 0  # so that it can be emptied
            file.chmod(mode & 0o777 | kept)  # never set-user-id
        return 0

    def _set_times(self, call: HeldCall, folder: int, path: int, times: int, flags: int) -> int:
        both = call.read(times, _TWO_TIMES_BYTES).ljust(_TWO_TIMES_BYTES, b"\0") if times else None
        reason = "changing files' times outside the scratch folder"
        with self._own_file(call, folder, call.path_at(path) if path else "", flags, reason) as file:
            if _LIBC.utimensat(_AT_FDCWD, bytes(file), both, 0):  # os.utime cannot leave one of the two as it is
                raise OSError(ctypes.get_errno(), "cannot set times")
        return 0

    @contextmanager
    def _own_file(self, call: HeldCall, folder: int, name: str, flags: int, reason: str) -> Iterator[Path]:
        """The file that the caller means, as a path that it cannot lead elsewhere. It must be the caller's own."""
        start = "cwd" if as_int(folder) == _AT_FDCWD else f"fd/{as_int(folder)}"
        path = Path(f"/proc/{call.thread}", start, re.sub("^/proc/self/", f"/proc/{call.thread}/", name))
        descriptor = os.open(path, os.O_PATH | (os.O_NOFOLLOW if name and flags & _AT_SYMLINK_NOFOLLOW else 0))
        try:
            pinned = Path(f"/proc/self/fd/{descriptor}")
            if not pinned.readlink().is_relative_to(self.scratch):
                raise Denied(reason)
            yield pinned
        finally:
            os.close(descriptor)

    # Unix sockets, for multiprocessing's managers and fork servers

    def _check_socket_name(self, name: bytes) -> None:
        """An abstract name has no file, and so is open to the whole machine. CUDA's driver needs one."""
        is_abstract = name[:1] in (b"", b"\0")
        if is_abstract and not (self.job.access.gpu and name.startswith(b"\0cuda")):
            raise Denied(_OTHERS_SOCKETS)

    def _listen(self, call: HeldCall, descriptor: int) -> int:
        with _borrowed_socket(call, descriptor) as theirs:
            self._check_socket_name(os.fsencode(theirs.getsockname()))
            theirs.listen(socket.SOMAXCONN)  # room for every client, since `_connect` cannot wait
        return 0

    def _connect(self, call: HeldCall, descriptor: int, name: bytes) -> int:
        path = os.fsdecode(name.partition(b"\0")[0])
        if not path:
            raise Denied(_OTHERS_SOCKETS)
        with (
            self._own_file(call, _AT_FDCWD, path, 0, _OTHERS_SOCKETS) as file,
            _borrowed_socket(call, descriptor) as theirs,
        ):
            blocking = os.get_blocking(theirs.fileno())
            os.set_blocking(theirs.fileno(), False)  # the supervisor must not wait for a server that never accepts
            try:
                theirs.connect(str(file))
            finally:
                os.set_blocking(theirs.fileno(), blocking)
        return 0

    # Processes

    def _may_signal(self, call: HeldCall, target: int) -> bool:
        """For kernels whose Landlock does not limit signals. A target of 0 or less is a process group."""
        if target == -1:
            return False
        if target > 0:
            os.kill(status_number(target, "Tgid"), 0)  # the usual error if it has ended
            return self._is_ours(call, target)
        group = -target or os.getpgid(call.process)
        for pid in psutil.pids():
            with suppress(ProcessLookupError):
                if os.getpgid(pid) == group and not self._is_ours(call, pid):
                    return False
        return True

    def _is_ours(self, call: HeldCall, thread: int) -> bool:
        """Whether a thread is in the same confinement as the caller. A judge and its other workers are not."""
        supervisor = os.getpid()
        line: list[int] = []  # its process, and that one's ancestors below the supervisor
        try:
            pid = status_number(thread, "Tgid")
            while pid not in (supervisor, 0):
                line.append(pid)
                pid = status_number(pid, "PPid")
        except ProcessLookupError:
            return False
        if pid != supervisor or not line:
            return False
        return self.job.judge is None or self.first in line or call.process in line


def _path_if_readable(call: HeldCall, address: int) -> str:
    """Some systems let no process read another's memory. Ordinary files must still open there."""
    try:
        return call.path_at(address)
    except (OSError, OverflowError):
        return ""


def _socket_name(call: HeldCall) -> bytes:
    _, address, size, *_ = call.arguments
    return call.read(address, min(as_int(size), _ADDRESS_BYTES))[2:]


def _borrowed_socket(call: HeldCall, descriptor: int) -> socket.socket:
    copy = call.borrow(descriptor)
    try:
        return socket.socket(fileno=copy)
    except OSError:
        os.close(copy)
        raise
