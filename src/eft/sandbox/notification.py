"""A system call that seccomp holds until the broker answers. See seccomp_unotify(2)."""

import ctypes
import errno
import fcntl
import os
import struct
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from eft.sandbox import pidfd

_RECEIVE, _SEND, _ADD_DESCRIPTOR, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40182103, 0x40082104
_REQUEST = struct.Struct("QI4xi12x6Q")  # id, thread, the call's number, its arguments
_RESPONSE = struct.Struct("QqiI")  # id, value, error, flags
_DESCRIPTOR = struct.Struct("Q4xI4xI")  # id, ours, its flags there
_CONTINUE = 1
_WAKE_ON_THIS_CORE = 1
_PATH_MAX = 4096


def speed_up(listener: int) -> None:
    """Have the caller and the broker hand one core back and forth, which Linux 6.6 and later can do."""
    with suppress(OSError):
        fcntl.ioctl(listener, _SET_FLAGS, _WAKE_ON_THIS_CORE)


def as_int(argument: int) -> int:
    """A C `int`, of whose register the kernel reads only the low half."""
    return ctypes.c_int(argument).value


def status_number(thread: int, field: str) -> int:
    """A number from /proc/THREAD/status."""
    try:
        status = Path(f"/proc/{thread}/status").read_bytes()
    except FileNotFoundError:
        raise ProcessLookupError(errno.ESRCH, "no such process") from None
    return int(status.partition(f"\n{field}:".encode())[2].split(maxsplit=1)[0])


@dataclass(frozen=True)
class HeldCall:
    """One waiting call. Its arguments cannot change, but other threads can change the memory that they point to."""

    listener: int
    id: int
    thread: int
    number: int
    arguments: list[int]

    @classmethod
    def receive(cls, listener: int) -> Self:
        request = bytearray(_REQUEST.size)
        fcntl.ioctl(listener, _RECEIVE, request)
        identifier, thread, number, *arguments = _REQUEST.unpack(request)
        return cls(listener, identifier, thread, number, arguments)

    @cached_property
    def process(self) -> int:
        return status_number(self.thread, "Tgid")

    def read(self, address: int, size: int) -> bytes:
        """Up to `size` bytes of the caller's memory."""
        memory = os.open(f"/proc/{self.thread}/mem", os.O_RDONLY)
        try:
            return os.pread(memory, size, address)
        finally:
            os.close(memory)

    def path_at(self, address: int) -> str:
        return os.fsdecode(self.read(address, _PATH_MAX).partition(b"\0")[0])

    def borrow(self, descriptor: int) -> int:
        """A copy, for us to close, of one of the caller's descriptors."""
        return pidfd.copy_descriptor(self.process, as_int(descriptor))

    def give(self, descriptor: int, flags: int) -> int:
        """Move a descriptor of ours to the caller, and return its number there."""
        try:
            request = bytearray(_DESCRIPTOR.pack(self.id, descriptor, flags & os.O_CLOEXEC))
            return int(fcntl.ioctl(self.listener, _ADD_DESCRIPTOR, request))
        finally:
            os.close(descriptor)

    def answer(self, value: int | None, error: int = 0) -> None:
        """End the call with a value or an error. With neither, the kernel carries it out as the caller."""
        flags = _CONTINUE if value is None and not error else 0
        fcntl.ioctl(self.listener, _SEND, _RESPONSE.pack(self.id, value or 0, -error, flags))
