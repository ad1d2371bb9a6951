"""A node's side of the cluster: one Ray actor, which runs candidates just as the command's own machine would."""

import asyncio
import os
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from eft.config.sandbox import Limits
from eft.machine import cache_dir, gpu_count
from eft.sandbox import grants
from eft.sandbox.cluster import versions
from eft.sandbox.cluster.listing import Listing, Piece
from eft.sandbox.cluster.parcel import KEPT_BYTES, Parcel, common_part, joined
from eft.sandbox.cluster.relocation import Relocation, mapped
from eft.sandbox.cluster.store import Store
from eft.sandbox.job import ForkerSetup, Job, Outcome
from eft.sandbox.recent import Recent
from eft.sandbox.this_machine import ThisMachine

_KILLED = re.compile(r"status -(9|15)\b")
_DYING_SECONDS = 2


@dataclass(frozen=True)
class Returned:
    """What comes back for one job, or for the two of a conversation."""

    outcomes: Sequence[Outcome]
    written: dict[str, bytes]  # what a judge wrote to the folder `judge_writes`


class Scoring:
    """Its methods are called in this order: describe, open, and for each task lacks, add, settle and then run."""

    async def describe(self, needs: Sequence[versions.Dependency]) -> dict[versions.Dependency, str]:
        return await asyncio.to_thread(versions.describe, needs)

    async def open(self, limits: Limits, drivers_installation: tuple[str, ...]) -> bool:
        """Try a confined candidate, and say whether this node has a GPU."""
        self._drivers_installation = drivers_installation
        self._store = Store(cache_dir("cluster"))
        self._relocations: dict[str, Relocation] = {}
        self._common = Recent[Job](KEPT_BYTES)
        self._machine = ThisMachine(limits)
        await self._machine.open()
        return limits.gpu and gpu_count() > 0

    async def close(self) -> None:
        await self._machine.close()

    async def lacks(self, listing: Listing) -> set[str]:
        return await asyncio.to_thread(self._store.lacks, listing)

    async def add(self, pieces: Sequence[Piece]) -> None:
        await asyncio.to_thread(self._store.add, pieces)

    async def settle(self, listing: Listing) -> None:
        root = await asyncio.to_thread(self._store.root, listing)
        self._relocations[listing.key] = Relocation(listing, root, self._drivers_installation)

    async def run(self, parcels: Sequence[Parcel]) -> Returned:
        jobs = [await self._unpack(parcel) for parcel in parcels]
        written = {}
        if any(job.access.judge_writes for job in jobs):
            with tempfile.TemporaryDirectory(prefix="eft-") as name:
                outcomes = await self._run([_writing_to(Path(name), job) for job in jobs], parcels)
                files = (path for path in Path(name).rglob("*") if path.is_file())
                written = {str(path.relative_to(name)): path.read_bytes() for path in files}
        else:
            outcomes = await self._run(jobs, parcels)
        relocations = (self._relocations[parcel.listing] for parcel in parcels)
        return Returned([each.outcome(outcome) for each, outcome in zip(relocations, outcomes, strict=True)], written)

    async def _run(self, jobs: Sequence[Job], parcels: Sequence[Parcel]) -> Sequence[Outcome]:
        """A node that is being shut down may lose its jobs first. What looks like that waits, so as to go with it."""
        try:
            if len(jobs) == 1:
                outcomes: Sequence[Outcome] = [await self._machine.run(jobs[0])]
            else:
                first, second = ((job, _own_setup(parcel.setup)) for job, parcel in zip(jobs, parcels, strict=True))
                outcomes = await self._machine.converse(first, second)
        except Exception:
            await asyncio.sleep(_DYING_SECONDS)
            raise
        if any(_KILLED.search(outcome.error or "") for outcome in outcomes):
            await asyncio.sleep(_DYING_SECONDS)
        return outcomes

    async def _unpack(self, parcel: Parcel) -> Job:
        relocation = self._relocations[parcel.listing]
        key = parcel.task + parcel.listing
        if (common := self._common.get(key)) is None:
            pickled = parcel.common if isinstance(parcel.common, bytes) else await parcel.common
            common = _with_own_variables(relocation.job(common_part(parcel.job, pickled)))
            self._common.put(key, common, len(pickled))
        return joined(relocation.job(parcel.job), common)


def _with_own_variables(job: Job) -> Job:
    variables = {**job.access.environment, **{name: os.environ[name] for name in job.access.from_user}}
    return replace(job, access=replace(job.access, environment=variables))


def _writing_to(folder: Path, job: Job) -> Job:
    drivers = job.access.judge_writes
    arguments = mapped(job.arguments, lambda leaf: folder if isinstance(leaf, Path) and leaf == drivers else leaf)
    return replace(job, arguments=arguments)


def _own_setup(setup: ForkerSetup | None) -> ForkerSetup:
    """The same packages must be hidden here, wherever they are installed."""
    assert setup is not None
    return replace(setup, hidden=grants.package_folders({Path(folder).stem for folder in setup.hidden}))
