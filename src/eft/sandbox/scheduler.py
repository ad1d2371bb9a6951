"""Decides when each job runs on this machine, and on which CPUs. docs/scheduling.md gives the rules."""

import asyncio
import heapq
import random
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import count

from eft.sandbox.affinity import Core, SharedCpus, pin

_CALM_JOBS_TO_RELAX = 16  # timed jobs in a row that nothing disturbed
_MOST_CALM_JOBS_TO_RELAX = 256
_SPARE_GROWTH = 4


class Need(Enum):
    """What a job needs besides a worker."""

    NOTHING = auto()  # it runs on any of the shared CPUs
    ONE_CPU = auto()  # its processes take turns, and waking one on another CPU costs several times as much
    CORE = auto()  # it is timed, so it gets a physical core that only timed jobs use
    MACHINE = auto()  # it uses the GPUs


@dataclass(frozen=True)
class _Spacing:
    """How much room timed jobs are given."""

    per_core: int  # timed jobs on one core; more than one only where there are more workers than CPUs
    spare_cpus: int  # left idle while any timed job runs, for other people's programs to move to


@dataclass(eq=False)
class Slot:
    """One job's right to run."""

    need: Need
    granted: asyncio.Future[None]
    core: Core | None = None  # a timed job's
    cpu: int | None = None  # the one that it is pinned to, if any
    pids: list[int] = field(default_factory=list)  # of its supervisors, if it is pinned
    spacing: int = 0  # the step that was in force when it started
    had_company: bool = False  # another job ran at some time while it did

    def attach(self, pid: int) -> None:
        """Pin a supervisor, before it starts the job."""
        assert self.cpu is not None
        self.pids.append(pid)
        pin(pid, self.cpu)


class Scheduler:
    """Runs up to `workers` jobs at once, the lowest rank first.

    A timed job takes a core at once, and whatever else of ours was running there moves to the other cores. One core
    always stays shared, for untimed jobs and for this process.
    """

    def __init__(self, cores: Sequence[Core], workers: int, shared: SharedCpus) -> None:
        self._cores = cores
        self._workers = workers
        self._shared = shared
        self._cpu_count = sum(len(core.cpus) for core in cores)
        self.timed_at_once = max(
            min(len(cores) - 1, sum(core.full_speed for core in cores)), 1
        )  # on cores of their own
        self._spacings = _spacings(workers, self._cpu_count)
        self._step = 0  # the place in `_spacings` that is in force
        self._calm_jobs = 0
        self._calm_jobs_to_relax = _CALM_JOBS_TO_RELAX
        self._is_trying_less = False  # the last step was down, and has not yet proved right
        self._running: list[Slot] = []
        self._waiting: dict[Need, list[tuple[int, int, Slot]]] = {need: [] for need in Need}  # heaps
        self._arrivals = count()
        self._barred: Counter[Need] = Counter()
        self._changed = asyncio.Event()
        self._random = random.Random()  # two commands on one machine should not both take its first core

    @asynccontextmanager
    async def slot(self, need: Need, rank: int = 0) -> AsyncIterator[Slot]:
        slot = Slot(need, asyncio.get_running_loop().create_future())
        heapq.heappush(self._waiting[need], (rank, next(self._arrivals), slot))
        try:
            self._dispatch()
            await slot.granted
            yield slot
        finally:
            slot.granted.cancel()  # if it was never granted, it leaves the queue on reaching the front
            if slot in self._running:
                self._running.remove(slot)
            self._dispatch()

    @asynccontextmanager
    async def without(self, *needs: Need) -> AsyncIterator[None]:
        """Wait until no such job runs or waits, and start none until the block ends. Other jobs go on."""
        while any(self._first_waiting(need) for need in needs) or any(slot.need in needs for slot in self._running):
            await self._changed.wait()
        self._barred.update(needs)
        try:
            yield
        finally:
            self._barred.subtract(needs)
            self._dispatch()

    def note_calm(self) -> None:
        """A timed job was not disturbed. After enough of those, try with less room."""
        self._calm_jobs += 1
        if self._calm_jobs >= self._calm_jobs_to_relax:
            if self._is_trying_less:
                self._calm_jobs_to_relax = _CALM_JOBS_TO_RELAX
            self._is_trying_less = self._step > 0
            self._step = max(self._step - 1, 0)
            self._calm_jobs = 0

    def note_disturbed(self, slot: Slot, again: bool) -> None:
        """A timed job was disturbed. Once is chance; `again` gets timed jobs more room than this one had."""
        self._calm_jobs = 0
        if again and self._step <= slot.spacing < len(self._spacings) - 1:
            self._step = slot.spacing + 1
            if self._is_trying_less:  # each trial that fails wastes runs, so the next comes later
                self._calm_jobs_to_relax = min(2 * self._calm_jobs_to_relax, _MOST_CALM_JOBS_TO_RELAX)
            self._is_trying_less = False

    def _dispatch(self) -> None:
        """Start waiting jobs in order. One that needs others to end first holds back those behind it."""
        started = []
        while heads := [head for need in Need if (head := self._first_waiting(need)) and self._is_open_to(need)]:
            slot = min(heads)[2]
            core = self._core_for_timed_job() if slot.need is Need.CORE else None
            if not self._has_room_for(slot.need, core):
                break
            heapq.heappop(self._waiting[slot.need])
            slot.core = core
            slot.cpu = core.cpus[0] if core else None
            slot.spacing = self._step
            self._running.append(slot)
            started.append(slot)
        if started and len(self._running) > 1:
            for slot in self._running:
                slot.had_company = True
        self._move_processes()
        for slot in started:
            slot.granted.set_result(None)
        self._changed.set()
        self._changed.clear()

    def _first_waiting(self, need: Need) -> tuple[int, int, Slot] | None:
        waiting = self._waiting[need]
        while waiting and waiting[0][2].granted.cancelled():
            heapq.heappop(waiting)
        return waiting[0] if waiting else None

    def _is_open_to(self, need: Need) -> bool:
        """If not, holding other jobs back would not help this one, so they pass it."""
        return not self._barred[need] and (need is not Need.CORE or self._core_for_timed_job() is not None)

    def _core_for_timed_job(self) -> Core | None:
        timed = self._timed_jobs_by_core()
        if len(timed) < self.timed_at_once:
            return self._random.choice([core for core in self._cores if core.full_speed and core not in timed])
        core = min(timed, key=timed.__getitem__)
        return core if timed[core] < self._spacings[self._step].per_core else None

    def _has_room_for(self, need: Need, core: Core | None) -> bool:
        if not self._running:
            return True
        if len(self._running) >= self._workers or Need.MACHINE in (need, self._running[0].need):
            return False
        taken = set(self._timed_jobs_by_core())
        untimed = sum(slot.core is None for slot in self._running)
        if core:
            taken.add(core)
        else:
            untimed += 1
        if not taken:
            return True
        if len(taken) == len(self._cores):
            return False
        spare = self._spacings[self._step].spare_cpus
        if self._workers > self._cpu_count and not spare:  # the user has asked for jobs to share CPUs
            return True
        return untimed + sum(len(each.cpus) for each in taken) + spare <= self._cpu_count

    def _timed_jobs_by_core(self) -> Counter[Core]:
        return Counter(slot.core for slot in self._running if slot.core)

    def _move_processes(self) -> None:
        """Clear the cores of timed jobs, give back those that have become free, and place jobs that need one CPU."""
        timed = self._timed_jobs_by_core()
        shared_cores = [core for core in self._cores if core not in timed] or self._cores
        shared = [cpu for core in shared_cores for cpu in core.cpus]
        self._shared.change(set(shared), except_under={pid for slot in self._running for pid in slot.pids})
        on_one_cpu = [slot for slot in self._running if slot.need is Need.ONE_CPU]
        load = Counter(slot.cpu for slot in on_one_cpu)
        for slot in on_one_cpu:
            if slot.cpu not in shared:
                slot.cpu = min(self._random.sample(shared, len(shared)), key=load.__getitem__)
                load[slot.cpu] += 1
                for pid in slot.pids:
                    pin(pid, slot.cpu)


def _spacings(workers: int, cpus: int) -> list[_Spacing]:
    """From the least room to the most, at which a timed job has the machine to itself."""
    spacings = [_Spacing(1, 0), _Spacing(1, 1)]
    if workers >= 2 * cpus:
        spacings.insert(0, _Spacing(workers // cpus, 0))
    while spacings[-1].spare_cpus < cpus - 1:
        spacings.append(_Spacing(1, spacings[-1].spare_cpus * _SPARE_GROWTH))
    return spacings
