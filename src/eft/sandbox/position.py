"""Which attempt of which search the current asyncio task works for. Queues for cores and servers go by it."""

from contextvars import ContextVar
from dataclasses import dataclass


@dataclass(frozen=True)
class Position:
    """Where queues form, the lowest iteration goes first.

    A search that is slow by itself then never waits for the quick ones, and is not left to finish alone.
    """

    search: str = ""  # empty outside a search
    iteration: int = 0


_OUTSIDE = Position()
_current = ContextVar("position", default=_OUTSIDE)


def enter(search: str, iteration: int) -> None:
    """Set the position of this asyncio task, and of the tasks that it goes on to start."""
    _current.set(Position(search, iteration))


def current() -> Position:
    return _current.get()
