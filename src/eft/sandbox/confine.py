"""Takes away the calling process's access to everything but a scratch folder.

Landlock limits files and signals, seccomp blocks the system calls that Landlock does not cover, and rlimits
cap resources. None of them needs root or user namespaces, which Ubuntu 24.04 and containers withhold.
"""

import ctypes
import errno
import os
import resource
import site
import socket
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import landlockpy
import pyseccomp
from landlockpy import AccessFS, Ruleset, Scope

from eft.machine import PACKAGE
from eft.sandbox.grants import Interpreter

MAX_FILE_BYTES = 64 << 20
_SIGNAL_SCOPE_ABI = 6  # Linux 6.12
_TRUNCATE_ABI = 3  # Linux 6.2
_NOBODY = 65534
_CAPABILITY_VERSION_3 = 0x20080522

_SYSTEM_FOLDERS = "/bin /lib /lib64 /usr/bin /usr/lib /usr/lib64 /usr/libexec /usr/include /usr/local/lib"
_SYSTEM_FILES = "/etc/ld.so.cache /etc/localtime /dev/urandom /dev/zero /proc/cpuinfo /proc/meminfo /sys/devices/system"
_BLOCKED_CALLS = {
    "the network": "socket connect bind io_uring_setup",
    "leaving the process group that gets killed": "setsid setpgid",
    "shedding the process limit": "setuid setreuid setresuid unshare setns",
    "files' metadata, which Landlock does not guard": (
        "chmod fchmod fchmodat fchmodat2 chown fchown lchown fchownat utime utimes futimesat utimensat "
        "setxattr lsetxattr fsetxattr setxattrat removexattr lremovexattr fremovexattr removexattrat"
    ),
    "state that is shared or outlives a process": (
        "shmget shmat shmctl msgget msgsnd msgrcv msgctl semget semop semtimedop semctl mq_open mq_unlink "
        "keyctl add_key request_key memfd_create"
    ),
    "other processes' scheduling": "setpriority ioprio_set sched_setscheduler sched_setattr sched_setparam",
}
_SIGNAL_CALLS = "kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo pidfd_send_signal"

_hidden = {PACKAGE}  # verifiers hold hidden answers


def prepare(hidden: Iterable[Path] = ()) -> None:
    """Do once, before forking, what every candidate would otherwise repeat. None will read `hidden`."""
    _hidden.update(hidden, _python().hidden)
    if not landlockpy.supported():
        raise OSError("this kernel has no Landlock (Linux 5.13 or later)")
    _system_rules()
    _call_filter()


def confine(scratch: Path, readable: Sequence[Path], tool: bool) -> None:
    """Limit this process to `scratch`, and to reading `readable`.

    This cannot be undone, and every child inherits it. Call it before any thread starts.
    """
    _restrict_files(scratch, readable)
    if os.getuid() == 0 and not tool:
        # The kernel exempts real user 0 from the process limit. Effective user 0 still reads root's Python, but
        # is lost on exec, so a tool such as the compiler keeps both.
        try:
            os.setresuid(_NOBODY, 0, 0)
        except OSError as error:
            if error.errno != errno.EINVAL:  # the root of a rootless container has no other user, and is not exempt
                raise
    header = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0)
    no_capabilities = (ctypes.c_uint32 * 6)()
    if ctypes.CDLL(None, use_errno=True).capset(header, no_capabilities):
        raise OSError(ctypes.get_errno(), "cannot drop capabilities")
    _call_filter().load()


def limit_resources(memory_bytes: int, processes: int) -> None:
    # RLIMIT_NPROC counts all of the user's threads, of which the machine's total is an upper bound. That
    # stops a fork bomb between two of the supervisor's exact counts.
    threads = int(Path("/proc/loadavg").read_text().split()[3].split("/")[1])
    for kind, limit in (
        (resource.RLIMIT_DATA, memory_bytes),
        (resource.RLIMIT_NPROC, threads + 4 * processes),
        (resource.RLIMIT_FSIZE, MAX_FILE_BYTES),
        (resource.RLIMIT_CORE, 0),
    ):
        hard = resource.getrlimit(kind)[1]
        lowest = limit if hard == resource.RLIM_INFINITY else min(limit, hard)
        resource.setrlimit(kind, (lowest, lowest))


def _restrict_files(scratch: Path, readable: Sequence[Path]) -> None:
    with Ruleset(scoped=Scope.SIGNAL | Scope.ABSTRACT_UNIX_SOCKET) as rules:
        for path, access in [*_system_rules(), *_reading(readable)]:
            with suppress(FileNotFoundError):  # uninstalled since the server started
                rules.allow_path(path, access)
        rules.allow_path(os.devnull, AccessFS.READ_FILE | AccessFS.WRITE_FILE | AccessFS.TRUNCATE)
        rules.allow_path(scratch, rules.handled_fs & ~(AccessFS.MAKE_CHAR | AccessFS.MAKE_BLOCK))
        rules.restrict()


def _python() -> Interpreter:
    packages = (*site.getsitepackages(), site.getusersitepackages())
    return Interpreter(Path(sys.executable), (sys.prefix, sys.base_prefix), packages)


@cache
def _system_rules() -> list[tuple[str, AccessFS]]:
    python = _python().folders
    return list(dict(_reading([*python, *map(Path, f"{_SYSTEM_FOLDERS} {_SYSTEM_FILES}".split())])).items())


def _reading(paths: Iterable[Path]) -> Iterator[tuple[str, AccessFS]]:
    """Rules to read `paths`, but not the hidden packages that are installed among them."""
    for path in map(Path.resolve, paths):
        if any(path in package.parents for package in _hidden):
            yield str(path), AccessFS.READ_DIR
            yield from _reading(child for child in path.iterdir() if child.resolve().parent == path)
        elif path.exists() and path not in _hidden:
            yield (str(path), AccessFS.READ_FILE | AccessFS.EXECUTE | (AccessFS.READ_DIR if path.is_dir() else 0))


@cache
def _call_filter() -> Any:
    landlock_abi = landlockpy.abi_version()
    rules = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
    deny = pyseccomp.ERRNO(errno.EPERM)
    argument = pyseccomp.Arg
    blocked = " ".join(_BLOCKED_CALLS.values()).split()
    if landlock_abi < _SIGNAL_SCOPE_ABI:
        blocked += _SIGNAL_CALLS.split()
    if landlock_abi < _TRUNCATE_ABI:
        blocked.append("truncate")
    for name in blocked:
        if pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, name) >= 0:  # absent on some architectures
            rules.add_rule(deny, name)
    # A datagram pair can send to any socket by name; a stream pair is only a pipe.
    rules.add_rule(deny, "socketpair", argument(1, pyseccomp.MASKED_EQ, 0b110, socket.SOCK_DGRAM))
    for name in ("prlimit64", "sched_setaffinity"):
        rules.add_rule(deny, name, argument(0, pyseccomp.NE, 0))  # process 0 is the caller
    return rules
