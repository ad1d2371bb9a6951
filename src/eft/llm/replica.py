"""One of the addresses in `endpoint.url`: single requests to it, and whether it is fit to be sent more."""

import os
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

import httpx2

from eft.config import Endpoint
from eft.errors import UserError, first_line
from eft.llm.answers import PassingFault, Rejection, failure
from eft.llm.pace import Pace

_CHECK_SECONDS = 10
_CONNECT_SECONDS = 30
_LONGEST_ASKED_SECONDS = 120
_FAILURES_TO_BE_OUT = 3  # in a row
_REST_SECONDS = 5  # between two trial requests to a server that is out
_ACCOUNT_HEADERS = {"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"}


class Unreachable(UserError):
    """Nothing answers at the server's address."""


class Replica:
    def __init__(self, url: str, endpoint: Endpoint, key: str) -> None:
        self.url = url.rstrip("/")
        self.name = re.sub(r"//[^/]*@", "//", self.url)  # for messages, so without a password
        self.is_local = urlsplit(self.url).hostname in ("127.0.0.1", "localhost", "::1")
        self.pace = Pace(endpoint.concurrency)
        self.has_answered = False
        self.was_lost = False  # since we last asked which model it has; it may have been started anew
        self._key = key
        self._failures = 0  # in a row
        self._rests_until = 0.0
        headers = {name: os.environ[variable] for name, variable in _ACCOUNT_HEADERS.items() if variable in os.environ}
        self.client = httpx2.AsyncClient(
            headers={"Authorization": f"Bearer {key or 'unset'}", **headers},
            timeout=httpx2.Timeout(endpoint.timeout, connect=_CONNECT_SECONDS),
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=100),
            follow_redirects=True,
            trust_env=not self.is_local,  # a cluster's proxy would not reach this machine
        )

    @property
    def is_out(self) -> bool:
        return self._failures >= _FAILURES_TO_BE_OUT

    @property
    def is_resting(self) -> bool:
        """Whether it is out, and not yet due for another trial."""
        return self.is_out and time.monotonic() < self._rests_until

    def note_chosen(self) -> None:
        self._rests_until = time.monotonic() + _REST_SECONDS

    def note_failure(self) -> None:
        self._failures += 1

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

    async def post[Result](self, path: str, body: Mapping[str, Any], read: Callable[[bytes], Result]) -> Result:
        """`read` of the answer to one request. Raises `PassingFault` or `Rejection` if there is none."""
        try:
            result = await self._post(path, body, read)
        except Rejection as rejection:
            raise replace(rejection, words=self._hide_key(rejection.words)) from None
        except PassingFault as fault:
            self.note_failure()
            self.was_lost |= fault.status in (None, 502, 503)  # a proxy answers so for a server that is gone
            raise replace(fault, words=self._hide_key(fault.words)) from None
        self._failures = 0
        self.has_answered = True
        return result

    async def _post[Result](self, path: str, body: Mapping[str, Any], read: Callable[[bytes], Result]) -> Result:
        try:
            response = await self.client.post(self.url + path, json=body)
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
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

    def _hide_key(self, text: str) -> str:
        return text.replace(self._key, "***") if self._key else text


def _asked_wait(headers: Mapping[str, str]) -> float | None:
    for name, seconds in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if 0 <= (wait := float(headers[name]) * seconds) <= _LONGEST_ASKED_SECONDS:
                return wait
    return None
