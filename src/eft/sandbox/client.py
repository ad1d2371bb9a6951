"""The search's side of the sandbox."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from eft.config import Limits
from eft.sandbox import position
from eft.sandbox.cluster import cluster_at
from eft.sandbox.job import Access, ForkerSetup, Job, Outcome
from eft.sandbox.memo import Memo
from eft.sandbox.place import Place, Side
from eft.sandbox.this_machine import ThisMachine

__all__ = ["ForkerSetup", "Sandbox"]

_NO_MORE = Access()


class Sandbox:
    """Runs candidates confined. They see only the environment variables that they are granted."""

    def __init__(self, limits: Limits, shared_by: int = 1) -> None:
        self.limits = limits
        self.scores = Memo()  # of programs on tasks that repeat
        self.running: Counter[str] = Counter()  # by search, the scores that it is waiting for
        self._place = _place_for(limits, shared_by)

    @property
    def workers(self) -> int:
        return self._place.workers

    async def __aenter__(self) -> Self:
        await self._place.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._place.close()

    async def call(
        self,
        files: Mapping[str, str | bytes],
        entry: str,
        timeout: float,
        arguments: Sequence[Any] = (),
        judge: Path | None = None,
        timed: bool = False,
        access: Access = _NO_MORE,
    ) -> Outcome:
        """Call the program's function `entry`, or have `judge` run it. If it is `timed`, it gets a core to itself."""
        job = self.job(files, entry, self.limits.timeout or timeout, arguments, judge, access)
        with self.scoring():
            return await self._place.run(replace(job, timed=timed))

    async def converse(self, first: Side, second: Side) -> tuple[Outcome, Outcome]:
        """Run two jobs that share nothing but a pair of pipes. The first is stopped if it outlasts the second."""
        with self.scoring():
            return await self._place.converse(first, second)

    def job(
        self,
        files: Mapping[str, str | bytes],
        entry: str,
        timeout: float,
        arguments: Sequence[Any],
        judge: Path | None = None,
        access: Access = _NO_MORE,
    ) -> Job:
        limits = self.limits
        memory = int(limits.memory_gb * 2**30)
        rank = position.current().rank
        return Job(files, entry, arguments, judge, timeout, memory, limits.processes, limits.confine, access, rank=rank)

    @contextmanager
    def scoring(self) -> Iterator[None]:
        """Count the current search as waiting for a score."""
        search = position.current().search
        self.running[search] += 1
        try:
            yield
        finally:
            self.running[search] -= 1

    def generating(self, on_cpu: bool) -> AbstractAsyncContextManager[None]:
        """Hold this while a model generates in this process, so that it disturbs no timing on this machine."""
        return self._place.generating(on_cpu) if isinstance(self._place, ThisMachine) else nullcontext()


def _place_for(limits: Limits, shared_by: int) -> Place:
    return cluster_at(limits, shared_by) if limits.cluster else ThisMachine(limits)
