"""Which attempt of which search the current asyncio task works for. Queues for cores and servers go by it."""

from contextvars import ContextVar
from dataclasses import dataclass

_TIMED_HEAD_START = 10  # attempts. After its last one, a timed search still has its result to measure 16 times


@dataclass(frozen=True)
class Position:
    """An attempt's place in its search."""

    search: str = ""  # empty outside a search
    iteration: int = 0
    timed: bool = False  # the search's task is

    @property
    def rank(self) -> int:
        """Where a queue forms, the lowest goes first: work outside any attempt, then the search furthest behind.

        A search that is slow by itself then never waits for the quick ones, and is not left to finish alone.
        """
        return self.iteration + _TIMED_HEAD_START if self.search and not self.timed else self.iteration


_OUTSIDE = Position()
_current = ContextVar("position", default=_OUTSIDE)


def enter(search: str, iteration: int, timed: bool = False) -> None:
    """Set the position of this asyncio task, and of the tasks that it goes on to start."""
    _current.set(Position(search, iteration, timed))


def current() -> Position:
    return _current.get()
