"""Keeps the number of requests in flight to what a server takes."""

import asyncio
import heapq
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import count

_GROWTH = 1.25
_FEWEST_SUCCESSES_TO_GROW = 8


class Pace:
    """Halves the limit after two failures in a row, and raises it again after a run of successes."""

    def __init__(self, most: int) -> None:
        self.limit = most
        self.cuts = 0  # how often the limit has been lowered
        self._most = most
        self._in_flight = 0
        self._busiest = 0  # the most in flight since the last success
        self._failures = 0  # in a row
        self._successes = 0  # since the limit last changed
        self._waiting: list[tuple[int, int, asyncio.Future[None]]] = []  # a heap
        self._arrivals = count()

    @property
    def load(self) -> float:
        """The requests in flight or waiting, for each that the server takes."""
        return (self._in_flight + len(self._waiting)) / self.limit

    @asynccontextmanager
    async def turn(self, rank: int) -> AsyncIterator[None]:
        """Wait for room. The lowest rank goes first."""
        granted = asyncio.get_running_loop().create_future()
        heapq.heappush(self._waiting, (rank, next(self._arrivals), granted))
        try:
            self._admit()
            await granted
            yield
        finally:
            granted.cancel()  # no effect once it has had its turn
            if not granted.cancelled():
                self._in_flight -= 1
            self._admit()

    def _admit(self) -> None:
        while self._waiting and self._in_flight < self.limit:
            granted = heapq.heappop(self._waiting)[2]
            if not granted.cancelled():
                granted.set_result(None)
                self._in_flight += 1
                self._busiest = max(self._busiest, self._in_flight)

    def succeeded(self) -> None:
        self._failures = 0
        self._busiest = self._in_flight
        self._successes += 1
        if self._successes >= max(self.limit, _FEWEST_SUCCESSES_TO_GROW):
            self.limit = min(math.ceil(self.limit * _GROWTH), self._most)
            self._successes = 0

    def failed(self, cuts_when_sent: int) -> None:
        """A request that was sent before the last cut says nothing about the limit since."""
        if cuts_when_sent < self.cuts:
            return
        self._failures += 1
        crowd = min(self._busiest, self.limit)
        if self._failures >= 2 and crowd > 1:
            self.limit = crowd // 2
            self.cuts += 1
            self._failures = self._successes = 0
