"""EvoPolicyGym's three HTTP calls, on loopback and behind a token."""

import asyncio
import json
import os
import re
import secrets
import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qs, urlsplit

from eft.policy.ledger import BadSubmission
from eft.policy.workspace import Workspace

_MAX_BODY_BYTES = 1 << 20
_RANGE = re.compile(r"\s*([0-9]{1,9})\s*(?:-\s*([0-9]{1,9})\s*)?")


def parse_cases(body: bytes, limit: int) -> list[int]:
    """The cases that a request's `env_instances` names: a list of numbers, or text such as "0-3,7"."""
    try:
        cases = json.loads(body)["env_instances"]
    except (ValueError, KeyError, TypeError, RecursionError):
        raise BadSubmission('send JSON such as {"env_instances": [0, 1, 2]}') from None
    if isinstance(cases, str):
        matches = [_RANGE.fullmatch(part) for part in cases.split(",")]
        ranges = [range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0) for match in matches]
        if sum(map(len, ranges)) > limit:
            raise BadSubmission(f"that is more than the whole budget of {limit} episodes")
        cases = [case for each in ranges for case in each] if all(ranges) else None
    if not isinstance(cases, list) or any(type(case) is not int for case in cases):
        raise BadSubmission('env_instances must be a list of whole numbers, or text such as "0-3,7"')
    return cases


class AgentServer(ThreadingHTTPServer):
    """Serves one workspace to its agent."""

    request_queue_size = 128

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.workspace = workspace
        self.token = secrets.token_hex(16)
        self.loop = asyncio.get_running_loop()
        self.failure: Exception | None = None  # of ours, such as a full disk

    @property
    def variables(self) -> dict[str, str]:
        """The environment variables that tell an agent where to call, under the names that EvoPolicyGym uses."""
        address = f"http://127.0.0.1:{self.server_port}"
        urls = {f"{call.upper()}_URL": f"{address}/{call}?token={self.token}" for call in ("info", "task", "submit")}
        direct = ",".join(filter(None, [os.environ.get("no_proxy") or os.environ.get("NO_PROXY"), "127.0.0.1"]))
        ours = {f"EVOPOLICYGYM_{name}": value for name, value in (urls | {"TOKEN": self.token}).items()}
        return ours | dict.fromkeys(("no_proxy", "NO_PROXY"), direct)


@contextmanager
def serving(workspace: Workspace) -> Iterator[AgentServer]:
    with AgentServer(workspace) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class _Handler(BaseHTTPRequestHandler):
    server: AgentServer

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        workspace = self.server.workspace
        bearer = self.headers.get("Authorization", "").removeprefix("Bearer ")
        offered = [bearer, *parse_qs(url.query).get("token", [])]
        if not any(secrets.compare_digest(token.encode(), self.server.token.encode()) for token in offered):
            self._refuse(HTTPStatus.UNAUTHORIZED, "use the URLs in $EVOPOLICYGYM_INFO_URL and its siblings")
        elif (self.command, url.path) == ("GET", "/info"):
            self._send(HTTPStatus.OK, workspace.info())
        elif (self.command, url.path) == ("GET", "/task"):
            self._send(HTTPStatus.OK, workspace.ledger.task.statement)
        elif (self.command, url.path) == ("POST", "/submit"):
            self._submit(workspace)
        else:
            self._refuse(HTTPStatus.NOT_FOUND, "the calls are GET /info, GET /task and POST /submit")

    do_POST = do_GET

    def _submit(self, workspace: Workspace) -> None:
        try:
            length = self.headers.get("Content-Length", "")
            if not re.fullmatch(r"[0-9]{1,9}", length) or int(length) > _MAX_BODY_BYTES:
                raise BadSubmission(f"send a Content-Length of at most {_MAX_BODY_BYTES}")
            cases = parse_cases(self.rfile.read(int(length)), workspace.ledger.budget)
            answer = asyncio.run_coroutine_threadsafe(workspace.submit(cases), self.server.loop).result()
        except BadSubmission as error:
            self._refuse(HTTPStatus.BAD_REQUEST, str(error))
        except CancelledError:
            self._refuse(HTTPStatus.SERVICE_UNAVAILABLE, "the run has stopped")
        except Exception as error:
            self.server.failure = error
            self._refuse(HTTPStatus.INTERNAL_SERVER_ERROR, "the server failed, and the run is stopping")
        else:
            self._send(HTTPStatus.OK, answer)

    def _refuse(self, status: HTTPStatus, message: str) -> None:
        self._send(status, {"status": status.name.lower(), "error": {"message": message}})

    def _send(self, status: HTTPStatus, answer: str | dict[str, Any]) -> None:
        body = (answer if isinstance(answer, str) else json.dumps(answer)).encode()
        with suppress(OSError):  # the agent has gone
            self.send_response(status)
            self.send_header(
                "Content-Type", "text/markdown; charset=utf-8" if isinstance(answer, str) else "application/json"
            )
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_: Any) -> None:
        pass  # a request's line holds the token
