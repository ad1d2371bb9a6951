"""The command's side of one node."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from eft.config.sandbox import Limits
from eft.errors import UserError, first_line, last_error
from eft.sandbox.cluster import versions
from eft.sandbox.cluster.listing import Listing, batches
from eft.sandbox.cluster.membership import Member
from eft.sandbox.cluster.node import Returned, Scoring
from eft.sandbox.cluster.parcel import Parcel
from eft.sandbox.cluster.relocation import installed_at

Describe = Callable[[Sequence[versions.Dependency]], Awaitable[dict[versions.Dependency, str]]]

_CALLS_AT_ONCE = 100_000  # the node's own scheduler decides what runs
_CLOSE_SECONDS = 5


class NodeFailed(Exception):
    """The node could not run a job, which says nothing about the candidate."""


class NodeSilent(NodeFailed):
    """The node, or our actor on it, has gone."""


class NodeUnfit(NodeFailed):
    """The node would not score as the command's machine does."""


class RemoteNode:
    """Has Ray start an actor on the node and reserve cores for it, so that other commands keep off them."""

    def __init__(self, member: Member, limits: Limits, shared_by: int, describe_ours: Describe) -> None:
        self.member = member
        self.slots = limits.workers or max(member.cores // shared_by, 1)
        self.has_gpu = False
        self._limits = limits.model_copy(update={"workers": self.slots, "readable": (), "cluster": None})
        self._describe_ours = describe_ours
        self._agreed: set[versions.Dependency] = set()
        self._delivered: set[str] = set()
        self._preparing = asyncio.Lock()
        share = member.cores // shared_by or member.cores / shared_by  # Ray takes a fraction only below 1
        here = NodeAffinitySchedulingStrategy(member.id, soft=False)
        options = {"num_cpus": min(self.slots, share), "max_concurrency": _CALLS_AT_ONCE, "scheduling_strategy": here}
        self._actor = ray.remote(Scoring).options(**options).remote()

    async def open(self) -> None:
        await self._compare(versions.of_every_job(self._limits.environment))
        self.has_gpu = await _answer(self._actor.open.remote(self._limits, installed_at()))

    async def close(self) -> None:
        with suppress(NodeFailed, TimeoutError):
            await asyncio.wait_for(_answer(self._actor.close.remote()), _CLOSE_SECONDS)
        self.kill()

    def kill(self) -> None:
        """End the actor, and with it its candidates and its hold on the cores."""
        ray.kill(self._actor)

    async def run(
        self, parcels: Sequence[Parcel], needs: Sequence[versions.Dependency], listings: Sequence[Listing]
    ) -> Returned:
        if not (self._agreed.issuperset(needs) and all(listing.key in self._delivered for listing in listings)):
            async with self._preparing:  # one task at a time, so that data which they share is sent once
                await self._compare(needs)
                for listing in listings:
                    await self._deliver(listing)
        call = self._actor.run.remote(parcels)
        try:
            returned: Returned = await _answer(call)
        except asyncio.CancelledError:
            ray.cancel(call)
            raise
        return returned

    async def _compare(self, needs: Sequence[versions.Dependency]) -> None:
        if new := [need for need in needs if need not in self._agreed]:
            theirs = self._actor.describe.remote(new)
            if differing := versions.differences(await self._describe_ours(new), await _answer(theirs)):
                raise NodeUnfit(differing)
            self._agreed.update(new)

    async def _deliver(self, listing: Listing) -> None:
        if listing.key in self._delivered:
            return
        waiting = batches(listing, await _answer(self._actor.lacks.remote(listing)))
        while batch := await asyncio.to_thread(lambda: next(waiting, None)):
            await _answer(self._actor.add.remote(batch))
        await _answer(self._actor.settle.remote(listing))
        self._delivered.add(listing.key)


async def _answer(call: Any) -> Any:
    try:
        return await call
    except RayTaskError as error:
        cause = error.cause
        reason = str(cause) if isinstance(cause, UserError) else f"{type(cause).__name__}: {first_line(cause)}"
        raise NodeFailed(reason) from None
    except RayError as error:
        if "raised in its creation task" in str(error):  # such as where eft is not installed
            raise NodeFailed(last_error(str(error))) from None
        raise NodeSilent("it stopped answering") from None
