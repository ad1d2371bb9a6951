"""Which system calls a confined process may make, and which wait for the broker's answer. seccomp enforces it."""

import ctypes
import errno
import os
import socket
import tempfile
from functools import cache

import landlockpy
import pyseccomp
from pyseccomp import MASKED_EQ, NE, Arg

_SIGNAL_SCOPE_ABI = 6  # Linux 6.12
_TRUNCATE_ABI = 3  # Linux 6.2
_SET_MODE_FILTER = 1
_NEW_LISTENER = 1 << 3
_WAIT_KILLABLE = 1 << 5  # Linux 5.19: a signal cannot interrupt a call that the broker has begun to carry out
_INSTRUCTION_BYTES = 8

# Always denied. The keys are what the user and the model are told.
DENIED = {
    "the network": "socket socketpair",
    "io_uring": "io_uring_setup",
    "changing namespace": "unshare setns",
    "changing a file's owner": "chown fchown lchown fchownat",
    "the old calls that change a file's times": "utime utimes futimesat",
    "truncating a file by name": "truncate",
    "System V IPC and message queues, which outlive a process": (
        "shmget shmat shmctl msgget msgsnd msgrcv msgctl semget semop semtimedop semctl mq_open mq_unlink"
    ),
    "the kernel's key rings": "keyctl add_key request_key",
    "memfd_create, whose memory cannot be counted": "memfd_create",
    "changing priorities, or another process's limits or cores": (
        "setpriority ioprio_set sched_setscheduler sched_setattr sched_setparam prlimit64 sched_setaffinity"
    ),
    "a seccomp listener": "seccomp",
}
# These fail as on a file system without extended attributes, so that `cp -p` and `install` go on to chmod.
_UNSUPPORTED = "setxattr lsetxattr fsetxattr setxattrat removexattr lremovexattr fremovexattr removexattrat".split()
# Landlock does not guard these, or not on every kernel. The broker allows each within bounds.
SIGNALS = "kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo pidfd_send_signal".split()
_BOUNDED = "setsid setpgid chmod fchmod fchmodat fchmodat2 utimensat bind listen connect".split()
# Landlock guards these. The broker only adds the process's own part of /proc and a private /dev/shm.
_WIDENED = "open openat link linkat unlink unlinkat".split()

# A datagram socket can send to any other by name. A stream must connect, which the broker checks.
_IS_DATAGRAM = Arg(1, MASKED_EQ, 0b110, socket.SOCK_DGRAM)
_NOT_THE_CALLER = Arg(0, NE, 0)
# These calls are stopped only if one of the conditions holds.
_CONDITIONS = {
    "socket": [Arg(0, NE, socket.AF_UNIX), _IS_DATAGRAM],
    "socketpair": [_IS_DATAGRAM],
    "prlimit64": [_NOT_THE_CALLER],
    "sched_setaffinity": [_NOT_THE_CALLER],
    "seccomp": [Arg(1, MASKED_EQ, _NEW_LISTENER, _NEW_LISTENER)],  # it could answer in a dead broker's place
    "open": [Arg(1, MASKED_EQ, os.O_DIRECTORY | os.O_PATH, 0)],
    "openat": [Arg(2, MASKED_EQ, os.O_DIRECTORY | os.O_PATH, 0)],
}
_LIBC = ctypes.CDLL(None, use_errno=True)


class _Program(ctypes.Structure):
    _fields_ = (("instructions", ctypes.c_ushort), ("code", ctypes.c_char_p))


@cache
def numbers() -> dict[str, int]:
    """The calls that are named above and that this architecture has."""
    names = [*" ".join(DENIED.values()).split(), *_UNSUPPORTED, *SIGNALS, *_BOUNDED, *_WIDENED]
    found = {name: pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, name) for name in names}
    return {name: number for name, number in found.items() if number >= 0}


def compiled(brokered: bool, gpu: bool) -> bytes:
    """The filter. Without a broker, whatever would wait for it is denied or left to Landlock."""
    abi = landlockpy.abi_version()
    allowed = set() if brokered else set(_WIDENED)
    if abi >= _SIGNAL_SCOPE_ABI:
        allowed.update(SIGNALS)
    if abi >= _TRUNCATE_ABI:
        allowed.add("truncate")
    if gpu:
        allowed.add("memfd_create")
    action = pyseccomp.NOTIFY if brokered else pyseccomp.ERRNO(errno.EPERM)
    rules = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
    for name in sorted(numbers().keys() - allowed):
        if name in _UNSUPPORTED:
            rules.add_rule(pyseccomp.ERRNO(errno.ENOTSUP), name)
        elif name in _CONDITIONS:
            for condition in _CONDITIONS[name]:
                rules.add_rule(action, name, condition)
        else:
            rules.add_rule(action, name)
    with tempfile.TemporaryFile() as file:
        rules.export_bpf(file)
        file.seek(0)
        return file.read()


def restrict(brokered: bytes | None, plain: bytes) -> int | None:
    """Load the first filter and return the descriptor on which a broker hears of calls, or else load the second.

    A process can have one listener only, and some containers have taken it.
    """
    if brokered:
        for flags in (_NEW_LISTENER | _WAIT_KILLABLE, _NEW_LISTENER):
            if (listener := _load(brokered, flags)) >= 0:
                return listener
    if _load(plain, 0) < 0:
        raise OSError(ctypes.get_errno(), "cannot load the seccomp filter")
    return None


def _load(code: bytes, flags: int) -> int:
    program = _Program(len(code) // _INSTRUCTION_BYTES, code)
    return int(_LIBC.syscall(numbers()["seccomp"], _SET_MODE_FILTER, flags, ctypes.byref(program)))
