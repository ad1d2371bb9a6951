"""Remembers results by key, within a bound on memory."""

import asyncio
import pickle
from typing import Any
from weakref import WeakValueDictionary

from eft.sandbox.recent import Recent

_MOST_BYTES = 64 << 20


class Memo:
    """Forgets what was used longest ago. Values are kept pickled, so each has a size and each reader gets a copy."""

    def __init__(self, most_bytes: int = _MOST_BYTES) -> None:
        self._values = Recent[bytes](most_bytes)
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def lock(self, key: str) -> asyncio.Lock:
        """Hold it while working a value out, so that whoever wants the same one waits and then finds it."""
        return self._locks.setdefault(key, asyncio.Lock())

    def get(self, key: str) -> Any:
        """The value, or None."""
        pickled = self._values.get(key)
        return None if pickled is None else pickle.loads(pickled)

    def put(self, key: str, value: Any) -> None:
        pickled = pickle.dumps(value)
        self._values.put(key, pickled, len(pickled))
