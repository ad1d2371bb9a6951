"""A cache of limited size."""

from collections import OrderedDict

_BYTES_PER_ENTRY = 250  # its key, and its place in the table


class Recent[Value]:
    """Forgets what was used longest ago."""

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._bytes = 0
        self._entries: OrderedDict[str, tuple[Value, int]] = OrderedDict()

    def get(self, key: str) -> Value | None:
        if key not in self._entries:
            return None
        self._entries.move_to_end(key)
        return self._entries[key][0]

    def put(self, key: str, value: Value, size: int) -> None:
        if key in self._entries:
            self._forget(key)
        self._entries[key] = value, size
        self._bytes += size + _BYTES_PER_ENTRY
        while self._bytes > self._most_bytes:
            self._forget(next(iter(self._entries)))

    def _forget(self, key: str) -> None:
        self._bytes -= self._entries.pop(key)[1] + _BYTES_PER_ENTRY
