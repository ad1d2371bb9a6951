"""HTTP to one server: retrying its passing faults in the open, and naming a wrong set-up in its own words."""

import asyncio
import os
import random
import re
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from typing import Any, TypeVar
from urllib.parse import urlsplit

import httpx2

from eft.config import Endpoint
from eft.errors import UserError, first_line
from eft.llm.answers import PassingFault, Rejection, failure
from eft.llm.mutator import OnWaste, ignore_waste
from eft.llm.pace import Pace
from eft.terminal import warn

Result = TypeVar("Result")

_CHECK_SECONDS = 10
_FIRST_WAIT_SECONDS = 0.5
_LONGEST_WAIT_SECONDS = 8
_LONGEST_ASKED_SECONDS = 120
_REPEAT_NOTICE_SECONDS = 30
_ACCOUNT_HEADERS = {"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"}


class Unreachable(UserError):
    """Nothing answers at the server's address."""


class KeepsFailing(UserError):
    """A request has had all of its retries."""

    def __init__(self, message: str, fault: PassingFault) -> None:
        super().__init__(message)
        self.fault = fault


class Connection:
    def __init__(self, endpoint: Endpoint, key: str, check_alive: Callable[[], None] | None) -> None:
        """`check_alive` is for a server of our own, and raises if it has died."""
        assert endpoint.url is not None and endpoint.model is not None
        self.model = endpoint.model
        self.url = endpoint.url.rstrip("/")
        self.name = re.sub(r"//[^/]*@", "//", self.url)  # for messages, so without a password
        self.is_local = urlsplit(self.url).hostname in ("127.0.0.1", "localhost", "::1")
        self._endpoint = endpoint
        self._key = key
        self._check_alive = check_alive
        self._pace = Pace(endpoint.concurrency)
        self._last_told: dict[str, float] = {}
        headers = {name: os.environ[variable] for name, variable in _ACCOUNT_HEADERS.items() if variable in os.environ}
        self.client = httpx2.AsyncClient(
            headers={"Authorization": f"Bearer {key or 'unset'}", **headers},
            timeout=endpoint.timeout,
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=100),
            follow_redirects=True,
            trust_env=not self.is_local,  # a cluster's proxy would not reach this machine
        )

    async def get(self, url: str) -> Any:
        """The JSON at an address that the server need not have, or None."""
        try:
            response = await self.client.get(url, timeout=_CHECK_SECONDS)
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            cause = self._hide_key(first_line(error))
            raise Unreachable(f"cannot reach {self.name} ({cause}); start the server or correct endpoint.url") from None
        with suppress(ValueError):
            return response.json() if response.is_success else None
        return None

    async def post(
        self,
        path: str,
        body: Mapping[str, Any],
        read: Callable[[bytes], Result],
        on_waste: OnWaste = ignore_waste,
        retries: int | None = None,
    ) -> Result:
        """`read` of the server's answer. Passing faults are retried, and a `Rejection` is the caller's to judge."""
        retries = self._endpoint.retries if retries is None else retries
        failures = 0
        while True:
            async with self._pace.turn():
                cuts = self._pace.cuts
                try:
                    result = await self._post_once(path, body, read)
                except PassingFault as error:
                    fault = replace(error, words=self._hide_key(error.words))
                    if fault.status is not None:
                        self._pace.failed(cuts)
                except Rejection as error:
                    raise replace(error, words=self._hide_key(error.words)) from None
                else:
                    self._pace.succeeded()
                    return result
            if self._check_alive:
                self._check_alive()
            on_waste(fault.tokens)
            if self._pace.cuts == cuts:  # else it was sent in a crowd, which has since been thinned
                failures += 1
            if failures > retries:
                advice = "no attempt was spent, and the same command resumes"
                raise KeepsFailing(f"{self.name} failed {failures} time(s) in a row ({fault.words}); {advice}", fault)
            await self._wait_to_retry(fault, failures)

    async def _post_once(self, path: str, body: Mapping[str, Any], read: Callable[[bytes], Result]) -> Result:
        try:
            response = await self.client.post(self.url + path, json=body)
        except httpx2.ConnectError as error:
            raise PassingFault(f"cannot connect: {first_line(error)}", tokens=0) from None
        except httpx2.TimeoutException:
            raise PassingFault("no answer in time; raise endpoint.timeout or lower endpoint.concurrency") from None
        except httpx2.HTTPError as error:
            raise PassingFault(f"the connection broke: {first_line(error)}") from None
        if not response.is_success:
            raise failure(response.status_code, response.content, _asked_wait(response.headers))
        try:
            return read(response.content)
        except PassingFault as fault:
            raise replace(fault, wait=_asked_wait(response.headers)) from None

    async def _wait_to_retry(self, fault: PassingFault, failures: int) -> None:
        slower = self._pace.limit < self._endpoint.concurrency
        pace = f", {self._pace.limit} at a time" if slower else ""
        self.tell(f"{self.name} failed ({fault.words}); retrying{pace}.")
        backoff = min(_FIRST_WAIT_SECONDS * 2 ** min(max(failures - 1, 0), 10), _LONGEST_WAIT_SECONDS)
        jitter = random.SystemRandom().uniform(0.75, 1)  # the global generator belongs to OpenEvolve's sampling
        await asyncio.sleep(backoff * jitter if fault.wait is None else fault.wait)

    def tell(self, message: str) -> None:
        """Show the user a message, unless one that differs only in its numbers was shown a moment ago."""
        kind = re.sub(r"\w*\d\w*", "", message)
        if time.monotonic() - self._last_told.get(kind, -_REPEAT_NOTICE_SECONDS) >= _REPEAT_NOTICE_SECONDS:
            self._last_told[kind] = time.monotonic()
            warn(message)

    def wrong_set_up(self, rejection: Rejection) -> UserError:
        """For a rejection that any prompt would get."""
        if rejection.status in (401, 403):
            return UserError(f"{self.name} refused the key ({rejection.words}); set ${self._endpoint.key_env}")
        advice = "check endpoint.model and endpoint.url"
        if rejection.status == 404:
            return UserError(f"{self.name} has no model {self.model!r} ({rejection.words}); {advice}")
        return UserError(f"{self.name} refuses even a trivial prompt ({rejection.words}); mend that, or {advice}")

    def _hide_key(self, text: str) -> str:
        return text.replace(self._key, "***") if self._key else text


@asynccontextmanager
async def connect(
    endpoint: Endpoint, key: str, check_alive: Callable[[], None] | None = None
) -> AsyncIterator[Connection]:
    """Stops at once if nothing answers, where a request would spend a minute on retries."""
    server = Connection(endpoint, key, check_alive)
    async with server.client:
        await server.get(f"{server.url}/models")
        yield server


def _asked_wait(headers: Mapping[str, str]) -> float | None:
    for name, seconds in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if 0 <= (wait := float(headers[name]) * seconds) <= _LONGEST_ASKED_SECONDS:
                return wait
    return None
