"""A cache of limited size."""

from collections import OrderedDict
from typing import Generic, TypeVar

Value = TypeVar("Value")

_MAX_BYTES = 256 << 20
_BYTES_PER_ENTRY = 16 << 10  # charged on top of each one's size, so that small ones do not pile up


class Recent(Generic[Value]):
    """Keeps the values that were used last."""

    def __init__(self) -> None:
        self._entries: OrderedDict[str, tuple[Value, int]] = OrderedDict()
        self._bytes = 0

    def get(self, key: str) -> Value | None:
        if key not in self._entries:
            return None
        self._entries.move_to_end(key)
        return self._entries[key][0]

    def put(self, key: str, value: Value, size: int) -> None:
        if key in self._entries:
            return
        self._entries[key] = value, size + _BYTES_PER_ENTRY
        self._bytes += size + _BYTES_PER_ENTRY
        while self._bytes > _MAX_BYTES and len(self._entries) > 1:
            self._bytes -= self._entries.popitem(last=False)[1][1]
