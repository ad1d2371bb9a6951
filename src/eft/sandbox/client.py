"""The search's side of the sandbox."""

import asyncio
import json
import os
import pickle
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from eft.config import Limits
from eft.errors import UserError
from eft.paths import cache_dir, usable_cores
from eft.sandbox.job import PROGRAM, Job, Outcome

_INHERITED = ("PATH", "LANG", "LD_LIBRARY_PATH", "TMPDIR", "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
_FIXED = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "PYTHONHASHSEED": "0"}


class Sandbox:
    """Runs at most one candidate per core. Candidates see none of the user's environment variables."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.running = 0  # candidates started or waiting for a core
        self._workers = limits.workers or usable_cores()
        self._cores, self._queue = asyncio.Semaphore(self._workers), asyncio.Lock()

    async def __aenter__(self) -> Self:
        self._control, theirs = socket.socketpair()
        cache = {"EFT_CACHE": str(cache_dir(""))}
        with theirs:
            arguments = ["-m", "eft.sandbox.server", str(theirs.fileno()), str(self.limits.confine)]
            self._server = subprocess.Popen(
                [sys.executable, "-P", *arguments],
                env={name: os.environ[name] for name in _INHERITED if name in os.environ} | _FIXED | cache,
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                start_new_session=True,  # Ctrl-C reaches only us, so supervisors live to clean up
            )
        if self._control.recv(16):
            trial = await self.call({PROGRAM: "def run():\n    return 1"}, "run", timeout=60)
            failure = None if trial.error is None else trial.output or trial.error
        else:
            failure = self._server.communicate()[1].decode(errors="replace") or "the server died"
        if failure:
            await self.__aexit__()
            raise UserError(
                f"cannot confine candidates here ({failure.strip().splitlines()[-1]}); to run model-written "
                "code with your own access to files and the network, set sandbox.confine=false"
            )
        return self

    async def __aexit__(self, *_: object) -> None:
        self._control.close()
        self._server.kill()
        self._server.wait()
        if self._server.stderr:
            self._server.stderr.close()

    async def call(
        self,
        files: Mapping[str, str],
        entry: str,
        timeout: float,
        arguments: Sequence[Any] = (),
        judge: Path | None = None,
        alone: bool = False,
    ) -> Outcome:
        """Call the program's function `entry`, or have `judge` run it. With `alone`, no other candidate runs."""
        limits, taken = self.limits, 0
        memory = int(limits.memory_gb * 2**30)
        job = Job(files, entry, arguments, judge, limits.timeout or timeout, memory, limits.processes, limits.confine)
        self.running += 1
        try:
            async with self._queue:
                while taken < (self._workers if alone else 1):
                    await self._cores.acquire()
                    taken += 1
            return await self._send(job)
        finally:
            self.running -= 1
            for _ in range(taken):
                self._cores.release()

    async def _send(self, job: Job) -> Outcome:
        ours, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(self._control, [b"."], [theirs.fileno()])
        reader, writer = await asyncio.open_unix_connection(sock=ours)
        try:
            writer.write(pickle.dumps(job))
            answer = await reader.read()
        finally:
            writer.close()
        if not answer:
            raise UserError("the sandbox's supervisor died, perhaps out of memory; the same command resumes")
        return Outcome(**json.loads(answer))
