"""File descriptors that stand for processes. See pidfd_open(2).

`os.pidfd_open` is missing from Pythons that were built for old kernels, such as those that uv installs.
"""

import ctypes
import os

_OPEN, _GET_DESCRIPTOR = 434, 438  # the system calls' numbers, on every architecture
_LIBC = ctypes.CDLL(None, use_errno=True)


def open_process(pid: int) -> int:
    """A descriptor that becomes readable when the process ends."""
    return _call(_OPEN, pid, 0)


def copy_descriptor(pid: int, descriptor: int) -> int:
    """A copy, for us to close, of one of that process's descriptors."""
    process = open_process(pid)
    try:
        return _call(_GET_DESCRIPTOR, process, descriptor, 0)
    finally:
        os.close(process)


def _call(number: int, *arguments: int) -> int:
    if (result := _LIBC.syscall(number, *arguments)) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return int(result)
