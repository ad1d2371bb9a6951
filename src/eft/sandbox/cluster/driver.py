"""A Ray cluster as the place where candidates run."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import ray

from eft.config.sandbox import Limits
from eft.errors import UserError
from eft.machine import write_files
from eft.sandbox import grants
from eft.sandbox.cluster import membership, versions
from eft.sandbox.cluster.listing import Listing, list_files
from eft.sandbox.cluster.node import Returned
from eft.sandbox.cluster.parcel import KEPT_BYTES, Parcel, split
from eft.sandbox.cluster.pool import NodePool
from eft.sandbox.cluster.remote import NodeFailed, NodeSilent, NodeUnfit, RemoteNode
from eft.sandbox.job import ForkerSetup, Job, Outcome
from eft.sandbox.place import Side
from eft.sandbox.recent import Recent
from eft.terminal import warn

_LOOK_SECONDS = 2  # between two looks for nodes that have come or gone
_PATIENCE_SECONDS = 15  # for nodes that are slower to start than the first, and before saying that there is none
_MAX_FAILURES = 3  # under one job, which may be their cause
_INLINE_BYTES = 16 << 10


class Cluster:
    """Sends each job to a node with a free core, and again to another if that node is lost."""

    def __init__(self, limits: Limits, shared_by: int) -> None:
        assert limits.cluster is not None
        grants.check_readable(limits)
        grants.users_variables(limits)
        self._address = limits.cluster
        self._limits = limits
        self._shared_by = shared_by
        self._pool = NodePool[RemoteNode]()
        self._starting: dict[str, asyncio.Task[None]] = {}  # by the node's id, as are the refusals
        self._refusals: dict[str, str] = {}
        self._versions: dict[versions.Dependency, str] = {}
        self._describing = asyncio.Lock()
        self._listings: dict[object, asyncio.Future[Listing]] = {}
        self._stored = Recent[object](KEPT_BYTES)
        self._watching: asyncio.Task[None] | None = None

    @property
    def workers(self) -> int:
        return max(sum(node.slots for node in self._pool.nodes), 1)

    async def open(self) -> None:
        await asyncio.to_thread(membership.connect, self._address)
        self._watching = asyncio.create_task(self._watch())
        try:
            async with self._pool.any_node(rank=0):
                if self._starting:
                    await asyncio.wait(self._starting.values(), timeout=_PATIENCE_SECONDS)
        except BaseException:
            await self.close()
            raise

    async def close(self) -> None:
        if not self._watching:
            return
        background = [self._watching, *self._starting.values()]
        self._watching = None
        for task in background:
            task.cancel()
        await asyncio.wait(background)
        await asyncio.gather(*(node.close() for node in self._pool.nodes))
        self._stored = Recent(KEPT_BYTES)  # Ray's references must not outlive the connection
        await asyncio.to_thread(membership.disconnect)

    async def run(self, job: Job) -> Outcome:
        (outcome,) = await self._send([(job, None)])
        return outcome

    async def converse(self, first: Side, second: Side) -> tuple[Outcome, Outcome]:
        one, other = await self._send([first, second])
        return one, other

    async def _send(self, sides: Sequence[tuple[Job, ForkerSetup | None]]) -> Sequence[Outcome]:
        parcels = []
        listings = []
        needs = []
        for job, setup in sides:
            job = replace(job, access=replace(job.access, readable=(*job.access.readable, *self._limits.readable)))
            listings.append(await self._listing(job, setup))
            parcels.append(self._pack(job, setup, listings[-1]))
            needs += versions.of_job(job, setup)
        returned = await self._until_it_has_run(sides[0][0], parcels, needs, listings)
        for job, _ in sides:
            if job.access.judge_writes:
                write_files(returned.written, job.access.judge_writes)
        return returned.outcomes

    async def _until_it_has_run(
        self, job: Job, parcels: Sequence[Parcel], needs: Sequence[versions.Dependency], listings: Sequence[Listing]
    ) -> Returned:
        needs_gpu = job.access.gpu and self._limits.gpu
        keeps_to_one = job.timed or needs_gpu  # speeds are compared, so they must come from the same hardware
        failures = Counter[str]()
        while True:
            place = self._pool.home_of(parcels[0].task, needs_gpu) if keeps_to_one else self._pool.any_node(job.rank)
            async with place as node:
                try:
                    return await node.run(parcels, needs, listings)
                except NodeUnfit as error:
                    self._drop(node)
                    self._refuse(node, error)
                except NodeFailed as error:
                    self._lose(node, str(error))
                    # Any number of nodes may go at once, so silence counts only if the same one falls silent again.
                    failures[node.member.id if isinstance(error, NodeSilent) else "reported"] += 1
                    if max(failures.values()) == _MAX_FAILURES:
                        raise UserError(
                            f"one candidate was cut short {_MAX_FAILURES} times, last on {node.member.name}: {error}"
                        ) from None

    async def _listing(self, job: Job, setup: ForkerSetup | None) -> Listing:
        """A task's files are hashed once in a command."""
        key = job.access.readable, job.access.judge_reads, tuple(map(Path, setup.hidden if setup else ()))
        if key not in self._listings:
            self._listings[key] = asyncio.ensure_future(asyncio.to_thread(list_files, *key))
        listing = self._listings[key]
        return listing.result() if listing.done() else await asyncio.shield(listing)

    def _pack(self, job: Job, setup: ForkerSetup | None, listing: Listing) -> Parcel:
        own, task, common = split(job)
        if len(common) <= _INLINE_BYTES:
            return Parcel(own, setup, task, common, listing.key)
        if (reference := self._stored.get(task)) is None:
            reference = ray.put(common)
            self._stored.put(task, reference, len(common))
        return Parcel(own, setup, task, reference, listing.key)

    async def _watch(self) -> None:
        """Take in the nodes that join, and give up once every node that is left has been refused."""
        idle_looks = 0
        try:
            while True:
                members = {member.id: member for member in await asyncio.to_thread(membership.members)}
                self._follow(members)
                idle_looks = 0 if self._pool.nodes else idle_looks + 1
                if idle_looks == _PATIENCE_SECONDS // _LOOK_SECONDS:
                    warn(f"Waiting for a node with free cores in the cluster at {self._address}.")
                await asyncio.sleep(_LOOK_SECONDS)
        except Exception as error:  # nobody awaits this task, so those who wait for a node are told
            reason = str(error) if isinstance(error, UserError) else f"lost the cluster at {self._address} ({error})"
            self._pool.fail(reason)

    def _follow(self, members: dict[str, membership.Member]) -> None:
        for node in self._pool.nodes:
            if node.member.id not in members:
                self._lose(node, "it has left the cluster")
        if members and members.keys() <= self._refusals.keys():
            reasons = ". ".join(self._refusals[each] for each in list(members)[:3])
            raise UserError(f"every node of the cluster at {self._address} was refused. {reasons}")
        known = {node.member.id for node in self._pool.nodes} | self._starting.keys() | self._refusals.keys()
        for each in members.keys() - known:
            node = RemoteNode(members[each], self._limits, self._shared_by, self._describe_ours)
            self._starting[each] = asyncio.create_task(self._take_in(node))

    async def _take_in(self, node: RemoteNode) -> None:
        try:
            await node.open()
            self._pool.add(node)
        except NodeFailed as error:
            node.kill()
            if node.member in await asyncio.to_thread(membership.members):
                self._refuse(node, error)
        except asyncio.CancelledError:
            node.kill()
            raise
        finally:
            del self._starting[node.member.id]

    async def _describe_ours(self, needs: Sequence[versions.Dependency]) -> dict[versions.Dependency, str]:
        async with self._describing:
            unknown = [need for need in needs if need not in self._versions]
            self._versions |= await asyncio.to_thread(versions.describe, unknown)
        return self._versions

    def _lose(self, node: RemoteNode, reason: str) -> None:
        """If it is still in the cluster, it gets a new actor at the next look."""
        if self._drop(node):
            warn(f"Lost the node {node.member.name}: {reason}. Its candidates will be run again.")

    def _refuse(self, node: RemoteNode, reason: NodeFailed) -> None:
        if node.member.id not in self._refusals:
            self._refusals[node.member.id] = f"{node.member.name}: {reason}"
            warn(f"Refused the node {self._refusals[node.member.id]}")

    def _drop(self, node: RemoteNode) -> bool:
        """Send it nothing more, and say whether it was still in use."""
        if node not in self._pool.nodes:
            return False
        self._pool.remove(node)
        node.kill()
        return True
