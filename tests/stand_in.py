"""An OpenAI-compatible server on loopback, whose replies the test chooses."""

import asyncio
import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from eft.llm.mutator import Request
from eft.llm.scripted import ScriptedMutator
from eft.records import Turn


def mutate(body):
    """The scripted mutator's reply to a request."""
    system, *earlier, user = (message["content"] for message in body["messages"])
    history = tuple(map(Turn, earlier[::2], earlier[1::2]))
    rewrite = "SEARCH" not in [*earlier, user][0].split("# Task")[-1]
    request = Request(system, user, body.get("seed") or len(user), rewrite, history=history)
    return {"content": asyncio.run(ScriptedMutator().reply(request)).content}


def prompt_of(body):
    return "".join(message["content"] for message in body["messages"])


def is_trivial(body):
    """Whether this is one of the requests by which eft tests the set-up, and not an attempt."""
    return len(prompt_of(body)) < 100


@dataclass
class Raw:
    """An answer exactly as given. A body that is not bytes is sent as JSON."""

    body: object
    status: int = 200


class StandIn(ThreadingHTTPServer):
    """`answer(body)` returns a message, an HTTP status, a `Raw` answer, or None to hang up."""

    request_queue_size = 1024

    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        self.answer = mutate
        self.usage = lambda body: {"prompt_tokens": len(prompt_of(body)) // 3, "completion_tokens": 20}
        self.model = "stand-in"  # as its replies name it
        self.pages = {"/v1/models": {"data": []}}
        self.requests = []
        self.keys = set()
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.overrides = [f"endpoint.url={self.url}", "endpoint.model=stand-in"]

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        pass  # tests kill their clients


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._send(200, self.server.pages.get(self.path, {}))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append(body)
        self.server.keys.add(self.headers["authorization"])
        answer = self.server.answer(body)
        if isinstance(answer, Raw):
            self._send(answer.status, answer.body)
        elif isinstance(answer, int):
            self._send(answer, {"error": {"message": f"no, {self.headers['authorization']}"}})
        elif answer is not None:
            choice = {"finish_reason": answer.pop("finish_reason", "stop"), "message": {"role": "assistant", **answer}}
            self._send(200, {"choices": [choice], "usage": self.server.usage(body), "model": self.server.model})

    def _send(self, status, value):
        payload = value if isinstance(value, bytes) else json.dumps(value).encode()
        self.send_response(status)
        for header in {"content-type": "application/json", "content-length": len(payload), "retry-after-ms": 1}.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(payload)

    def log_message(self, *_):
        pass
