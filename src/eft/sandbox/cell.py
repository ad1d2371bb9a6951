"""For judges: confined processes, timed from outside and given their inputs one at a time.

A judge is our code and is not confined. Whatever it starts through its cell is.
"""

import os
import pickle
import resource
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NoReturn

import msgpack
import numpy as np

from eft.sandbox import candidate, entry
from eft.sandbox.job import Invalid, Job

_MAX_ANSWER_BYTES = 512 << 20


@dataclass(frozen=True)
class Cell:
    """What a judge is given: the job, and ways to start confined processes for it."""

    job: Job
    scratch: Path

    @property
    def python(self) -> Path:
        """The task's interpreter, or else ours. Confined processes can read it and its libraries."""
        return self.job.python

    def folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def worker(self) -> "Worker":
        """A Python process. It is a fork, so make it before reading anything that it must not know."""
        folder = self.folder()
        ours, theirs = socket.socketpair()
        if (pid := os.fork()) == 0:
            _serve(self.job, folder, theirs.detach())
        with suppress(PermissionError):  # it has been quicker, and has started the task's interpreter
            os.setpgid(pid, pid)
        theirs.close()
        return Worker(Connection(ours.detach()), pid)

    def start(
        self,
        command: Sequence[str | Path],
        folder: Path,
        readable: Sequence[Path] = (),
        memory_bytes: int | None = None,
        **streams: Any,
    ) -> subprocess.Popen[bytes]:
        """Start a confined command in `folder`. It may read `readable`, beside what the job's access allows."""

        def enter() -> None:
            # Judges' usual rule: the stack may use all of the memory limit.
            hard = resource.getrlimit(resource.RLIMIT_STACK)[1]
            if memory_bytes and (hard == resource.RLIM_INFINITY or memory_bytes <= hard):
                resource.setrlimit(resource.RLIMIT_STACK, (memory_bytes, memory_bytes))
            entry.enter(self.job, folder, readable, memory_bytes)

        return subprocess.Popen(command, env=entry.variables(self.job, folder), preexec_fn=enter, **streams)


@dataclass(frozen=True)
class Worker:
    """A confined Python process that has loaded a program and answers calls to it."""

    _connection: Connection
    _pid: int

    def pause(self) -> None:
        """Stop it, and all that it has started, until the next call. It then cannot slow another worker down."""
        os.killpg(self._pid, signal.SIGSTOP)
        os.waitid(os.P_PID, self._pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def load(self, files: Mapping[str, str | bytes], entry: str) -> None:
        self.call(files, entry)

    def call(self, *arguments: Any) -> tuple[Any, float]:
        """The entry point's answer, and the seconds from sending the arguments to having all of the answer."""
        request = pickle.dumps(arguments, pickle.HIGHEST_PROTOCOL)
        try:
            os.killpg(self._pid, signal.SIGCONT)
            started = time.perf_counter()
            self._connection.send_bytes(request)
            message = self._connection.recv_bytes(_MAX_ANSWER_BYTES)
            seconds = time.perf_counter() - started
            error, answer = msgpack.unpackb(message, ext_hook=_unpack_array, strict_map_key=False)
        except (EOFError, OSError, ValueError, TypeError):
            raise Invalid("the program exited, or sent something other than its answer") from None
        if error is not None:
            raise Invalid(str(error))
        return answer, seconds


def _serve(job: Job, folder: Path, descriptor: int) -> NoReturn:
    try:
        os.setpgid(0, 0)  # so that it can be paused with all that it starts
        entry.keep_only(job, descriptor)
        entry.enter(job, folder, sessions=False)  # what left its group would not be paused
        entry.call_in_python(job, candidate.answer_calls, descriptor, msgpack.__file__)
    finally:
        os._exit(0)


def _unpack_array(kind: int, data: bytes) -> Any:
    shape, values = msgpack.unpackb(data)
    return np.frombuffer(values, np.float64).reshape(shape)
