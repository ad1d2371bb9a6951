"""Time limits that do not depend on how busy the machine is, and noticing when a timing did."""

import os
import resource
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

_NANOSECOND = 1e-9
_TOLERATED_SHARE = 0.05  # of a timed job's time, lost to other programs
_TOLERATED_SECONDS = 0.02  # two ticks of the kernel's count of idle time
_SET_UP_SECONDS = 0.025  # of CPU time, to confine a job and to end it
_SIBLING_SLOWDOWN = 0.5  # the most of its speed that a hardware thread loses while its sibling is busy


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


class CoreWatch:
    """Tells whether other programs disturbed this process's only job, which runs with it on the first CPU of a core."""

    def __init__(self, cpus: Sequence[int]) -> None:
        self._cpus = cpus
        self._started = time.monotonic()
        self._idle_at_start = _idle_seconds(cpus)
        self._own_at_start = time.process_time()

    def was_disturbed(self, waited: float) -> bool:
        """Ask once the job's processes have been reaped. `waited` is how long they waited for the CPU."""
        wall = time.monotonic() - self._started
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        job_ran = usage.ru_utime + usage.ru_stime
        # Waiting during the set-up costs no score, and for a job that mostly sleeps that is nearly all of it.
        waited *= 1 - _SET_UP_SECONDS / max(job_ran, _SET_UP_SECONDS)
        ran = job_ran + time.process_time() - self._own_at_start
        idle = [now - before for now, before in zip(_idle_seconds(self._cpus), self._idle_at_start, strict=True)]
        return is_disturbed(wall, ran, waited, idle)


def is_disturbed(wall: float, ran: float, waited: float, idle: Sequence[float]) -> bool:
    """Judge by a job's seconds, and by the idle seconds of its CPU and then of that CPU's siblings."""
    # Its processes may have waited for each other, and others may have run while it slept. Neither is a loss.
    to_its_cpu = min(waited, max(wall - idle[0] - ran, 0))
    to_siblings = _SIBLING_SLOWDOWN * sum(wall - each for each in idle[1:]) * ran / wall
    return to_its_cpu + to_siblings > max(_TOLERATED_SHARE * wall, _TOLERATED_SECONDS)


def _idle_seconds(cpus: Sequence[int]) -> list[float]:
    rows = {row[0]: row for row in map(str.split, Path("/proc/stat").read_text().splitlines()) if row}
    # A container may show its own numbering here. A CPU that it leaves out counts as idle.
    ticks = [rows.get(f"cpu{cpu}", [])[4:6] for cpu in cpus]  # idle, and idle while waiting for a disk
    return [sum(map(int, each)) / os.sysconf("SC_CLK_TCK") if each else time.monotonic() for each in ticks]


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
