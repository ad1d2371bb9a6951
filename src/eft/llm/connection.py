"""HTTP to a model's servers: sharing the load, retrying passing faults in the open, and naming a wrong set-up."""

import asyncio
import random
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

from eft.config import Endpoint
from eft.errors import UserError
from eft.llm.answers import PassingFault, Rejection
from eft.llm.mutator import OnWaste, ignore_waste
from eft.llm.replica import Replica, Unreachable
from eft.sandbox import position
from eft.terminal import warn

__all__ = ["Connection", "KeepsFailing", "Unreachable", "connect"]


_FIRST_WAIT_SECONDS = 0.5
_LONGEST_WAIT_SECONDS = 8
_REPEAT_NOTICE_SECONDS = 30


class KeepsFailing(UserError):
    """A request has had all of its retries."""

    def __init__(self, message: str, fault: PassingFault) -> None:
        super().__init__(message)
        self.fault = fault


@dataclass
class _Round:
    """What went wrong while one request was offered to each server in turn."""

    faults: dict[Replica, PassingFault] = field(default_factory=dict)
    rejections: dict[Replica, Rejection] = field(default_factory=dict)
    in_a_crowd: bool = False  # it was sent among more requests than a server takes, which have since been thinned

    @property
    def rejection(self) -> Rejection | None:
        """The rejection, unless it may be one server's wrong set-up that another would make up for."""
        trusted = [rejection for replica, rejection in self.rejections.items() if replica.has_answered]
        if not self.faults:
            return [*trusted, *self.rejections.values()][0]
        return trusted[0] if trusted and all(replica.is_out for replica in self.faults) else None

    @property
    def telling_fault(self) -> tuple[Replica, PassingFault]:
        """The fault of a server that is still there, if any is."""
        return min(self.faults.items(), key=lambda item: item[1].status is None)


class Connection:
    """Sends each request to the least busy of the servers, and to the others if that one fails."""

    def __init__(self, endpoint: Endpoint, key: str, check_alive: Callable[[], None] | None) -> None:
        """`check_alive` is for a server of our own, and raises if it has died."""
        assert endpoint.model is not None
        self.endpoint = endpoint
        self.model = endpoint.model
        self.replicas = [Replica(url, endpoint, key) for url in endpoint.urls]
        self.name = " or ".join(replica.name for replica in self.replicas)
        self.check_model: Callable[[Replica], Awaitable[None]] | None = None  # of a server that has come back
        self._check_alive = check_alive
        self._last_told: dict[str, float] = {}

    async def post[Result](
        self,
        path: str,
        body: Mapping[str, Any],
        read: Callable[[bytes], Result],
        on_waste: OnWaste = ignore_waste,
        retries: int | None = None,
    ) -> Result:
        """`read` of a server's answer. Passing faults are retried, and a `Rejection` is the caller's to judge."""
        retries = self.endpoint.retries if retries is None else retries
        failures = 0
        while True:
            tried = _Round()
            while replica := self._choose(tried):
                try:
                    result = await self._post_to(replica, path, body, read, tried)
                except Rejection as rejection:
                    tried.rejections[replica] = rejection
                except PassingFault as fault:
                    tried.faults[replica] = fault
                    if self._check_alive:
                        self._check_alive()
                    on_waste(fault.tokens)
                else:
                    self._report_failures(tried)
                    return result
            if tried.rejection:
                raise tried.rejection
            if not tried.in_a_crowd:
                failures += 1
            await self._wait_to_retry(*tried.telling_fault, failures, retries)

    def _choose(self, tried: _Round) -> Replica | None:
        left = [each for each in self.replicas if each not in tried.faults and each not in tried.rejections]
        if not left:
            return None
        replica = min(left, key=lambda each: (each.is_resting, each.pace.load))
        replica.note_chosen()
        return replica

    async def _post_to[Result](
        self, replica: Replica, path: str, body: Mapping[str, Any], read: Callable[[bytes], Result], tried: _Round
    ) -> Result:
        async with replica.pace.turn(position.current().rank):
            cuts = replica.pace.cuts
            try:
                result = await replica.post(path, body, read)
            except PassingFault as fault:
                if fault.status is not None:
                    replica.pace.failed(cuts)
                tried.in_a_crowd |= replica.pace.cuts != cuts
                raise
            replica.pace.succeeded()
        if replica.was_lost and self.check_model:
            try:
                await self.check_model(replica)
            except Unreachable:
                raise PassingFault("it was gone again after one reply") from None
            replica.was_lost = False
        return result

    def _report_failures(self, tried: _Round) -> None:
        """One server has answered. Name those that did not."""
        for replica in tried.rejections:
            replica.note_failure()
        errors: dict[Replica, PassingFault | Rejection] = {**tried.faults, **tried.rejections}
        for replica, error in errors.items():
            self.tell(f"{replica.name} failed ({error.words}); another server answered, and no attempt was spent.")

    async def _wait_to_retry(self, replica: Replica, fault: PassingFault, failures: int, retries: int) -> None:
        if failures > retries:
            others = ", as did the other servers" if len(self.replicas) > 1 else ""
            failed = f"{replica.name} failed {failures} time(s) in a row ({fault.words}){others}"
            raise KeepsFailing(f"{failed}; no attempt was spent, and the same command resumes", fault)
        slower = replica.pace.limit < self.endpoint.concurrency
        pace = f", {replica.pace.limit} at a time" if slower else ""
        self.tell(f"{replica.name} failed ({fault.words}); retrying{pace}.")
        backoff = min(_FIRST_WAIT_SECONDS * 2 ** min(max(failures - 1, 0), 10), _LONGEST_WAIT_SECONDS)
        jitter = random.SystemRandom().uniform(0.75, 1)  # the global generator belongs to OpenEvolve's sampling
        await asyncio.sleep(backoff * jitter if fault.wait is None else fault.wait)

    def tell(self, message: str) -> None:
        """Show the user a message, unless one about the same servers that differs only in numbers was just shown."""
        servers = [replica.name in message for replica in self.replicas]
        kind = str(servers) + re.sub(r"\w*\d\w*", "", message)
        if time.monotonic() - self._last_told.get(kind, -_REPEAT_NOTICE_SECONDS) >= _REPEAT_NOTICE_SECONDS:
            self._last_told[kind] = time.monotonic()
            warn(message)

    def wrong_set_up(self, rejection: Rejection) -> UserError:
        """For a rejection that any prompt would get."""
        if rejection.status in (401, 403):
            return UserError(f"{self.name} refused the key ({rejection.words}); set ${self.endpoint.key_env}")
        advice = "check endpoint.model and endpoint.url"
        if rejection.status == 404:
            return UserError(f"{self.name} has no model {self.model!r} ({rejection.words}); {advice}")
        return UserError(f"{self.name} refuses even a trivial prompt ({rejection.words}); mend that, or {advice}")


@asynccontextmanager
async def connect(
    endpoint: Endpoint, key: str, check_alive: Callable[[], None] | None = None
) -> AsyncIterator[Connection]:
    """Stops at once if an address does not answer, where a request would spend a minute on retries."""
    server = Connection(endpoint, key, check_alive)
    async with AsyncExitStack() as stack:
        for replica in server.replicas:
            await stack.enter_async_context(replica.client)
            await replica.get(f"{replica.url}/models")
        yield server
