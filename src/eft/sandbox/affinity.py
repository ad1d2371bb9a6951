"""This machine's physical cores, and keeping our own processes off those that a timed candidate has."""

import os
from collections import deque
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from eft.sandbox.descendants import threads_of, walk

_SYSTEM = Path("/sys/devices/system/cpu")
_FULL_SPEED = 0.9  # of the highest clock. Efficiency cores fall below it, and cores that differ only in boost do not
_REMEMBERED_MASKS = 8


@dataclass(frozen=True)
class Core:
    """A physical core."""

    cpus: tuple[int, ...]  # those of its hardware threads that this process may use
    full_speed: bool = True


def physical_cores(cpus: Collection[int], system: Path = _SYSTEM) -> list[Core]:
    """Group logical CPUs into cores. Where the kernel shows no topology, each is a core by itself."""
    groups: dict[str, list[int]] = {}
    clocks = {}
    for cpu in sorted(cpus):
        siblings = _read(system / f"cpu{cpu}/topology/thread_siblings_list") or str(cpu)
        groups.setdefault(siblings, []).append(cpu)
        clocks[cpu] = int(_read(system / f"cpu{cpu}/cpufreq/cpuinfo_max_freq") or 0)
    return [Core(tuple(group), clocks[group[0]] >= _FULL_SPEED * max(clocks.values())) for group in groups.values()]


def share_of(cores: Sequence[Core], part: int, parts: int) -> set[int]:
    """The CPUs of one of several runs of neighbouring cores. With too few cores to divide, all of them."""
    if len(cores) >= parts:
        cores = cores[part * len(cores) // parts : (part + 1) * len(cores) // parts]
    return {cpu for core in cores for cpu in core.cpus}


class SharedCpus:
    """The CPUs of this process and its descendants, except for those that were given CPUs of their own."""

    def __init__(self, cpus: Iterable[int]) -> None:
        # More than the latest, for a process that was being forked during a change.
        self._masks = deque([set(cpus)], maxlen=_REMEMBERED_MASKS)

    def change(self, cpus: set[int], except_under: Collection[int]) -> None:
        """Move every thread that has our CPUs by inheritance. One that chose its own, as a server's may, keeps them."""
        if cpus == self._masks[-1]:
            return
        for pid in walk(os.getpid(), except_under):
            for thread in threads_of(pid):
                with suppress(OSError):  # it has just ended
                    if os.sched_getaffinity(thread) in self._masks:
                        os.sched_setaffinity(thread, cpus)
        self._masks.append(cpus)


def pin(first: int, cpu: int) -> None:
    """Put a process and all that it has started on one CPU."""
    for pid in walk(first):
        for thread in threads_of(pid):
            with suppress(OSError):  # it has just ended
                os.sched_setaffinity(thread, [cpu])


def _read(path: Path) -> str | None:
    try:
        return path.read_text().strip()
    except OSError:
        return None
