"""Time limits that do not depend on how busy the machine is."""

import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

_NANOSECOND = 1e-9


class Stopwatch:
    """Counts the seconds that some processes would have taken on an idle machine.

    That is the time on the wall, less the time that they spent waiting for a core, which the kernel keeps for
    each thread. It is never less than the time that they ran, since they may be waiting for each other.
    """

    def __init__(self, already_running: Iterable[int] = ()) -> None:
        self._started = time.monotonic()
        self._at_start = _scheduling(already_running)
        self._latest = dict(self._at_start)  # threads that have ended stay in here
        self._excused = 0.0

    def excuse(self, seconds: float) -> None:
        """Count as their own some seconds that another process waited for a core while they waited for it."""
        self._excused += seconds

    def read(self, pids: Iterable[int]) -> float:
        self._latest.update(_scheduling(pids))
        ran = sum(times[0] for times in self._latest.values()) - sum(times[0] for times in self._at_start.values())
        wall = time.monotonic() - self._started
        return max(wall - self.waited, min(ran, wall))

    @property
    def waited(self) -> float:
        """Seconds spent waiting for a core, as of the last reading."""
        own = sum(times[1] for times in self._latest.values()) - sum(times[1] for times in self._at_start.values())
        return own + self._excused


def waited_so_far(pid: int) -> float:
    """The seconds that a process has waited for a core since it started."""
    return sum(waited for _, waited in _scheduling([pid]).values())


def _scheduling(pids: Iterable[int]) -> dict[str, tuple[float, float]]:
    """The seconds that each thread of these processes has run, and has waited to run."""
    threads = {}
    for pid in pids:
        with suppress(OSError):  # it has just ended
            for thread in Path(f"/proc/{pid}/task").iterdir():
                ran, waited, _ = (thread / "schedstat").read_text().split()
                threads[thread.name] = (int(ran) * _NANOSECOND, int(waited) * _NANOSECOND)
    return threads
