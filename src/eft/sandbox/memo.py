"""Remembers results by key, within a bound on memory."""

import asyncio
import pickle
from collections import OrderedDict
from typing import Any
from weakref import WeakValueDictionary

_MOST_BYTES = 64 << 20
_BYTES_PER_ENTRY = 250  # its key, and its place in the table


class Memo:
    """Forgets what was used longest ago. Values are kept pickled, so each has a size and each reader gets a copy."""

    def __init__(self, most_bytes: int = _MOST_BYTES) -> None:
        self._most_bytes = most_bytes
        self._bytes = 0
        self._values: OrderedDict[str, bytes] = OrderedDict()
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def lock(self, key: str) -> asyncio.Lock:
        """Hold it while working a value out, so that whoever wants the same one waits and then finds it."""
        return self._locks.setdefault(key, asyncio.Lock())

    def get(self, key: str) -> Any:
        """The value, or None."""
        if key not in self._values:
            return None
        self._values.move_to_end(key)
        return pickle.loads(self._values[key])

    def put(self, key: str, value: Any) -> None:
        if key in self._values:
            self._forget(key)
        self._values[key] = pickle.dumps(value)
        self._bytes += len(self._values[key]) + _BYTES_PER_ENTRY
        while self._bytes > self._most_bytes:
            self._forget(next(iter(self._values)))

    def _forget(self, key: str) -> None:
        self._bytes -= len(self._values.pop(key)) + _BYTES_PER_ENTRY
