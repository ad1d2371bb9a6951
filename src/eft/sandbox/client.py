"""The search's side of the sandbox."""

import asyncio
import json
import os
import pickle
import random
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from itertools import cycle, islice
from pathlib import Path
from typing import Any, Self

from eft.config import Limits
from eft.errors import UserError
from eft.machine import cache_dir
from eft.sandbox import denials, grants
from eft.sandbox.job import PROGRAM, Access, Job, Outcome

_INHERITED = ("PATH", "LANG", "LD_LIBRARY_PATH", "TMPDIR", "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
_GRACE_SECONDS = 0.2
_NO_MORE = Access()
_STOP_SECONDS = 2
_SEARCHED_CHARACTERS = 100_000  # of a returned value, for signs that something was denied
# A candidate has one core. NPROC sizes JAX's thread pools.
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NPROC"), "1")


@dataclass(frozen=True)
class ForkerSetup:
    """What the processes that one server forks start with."""

    preload: tuple[str, ...] = ("numpy.random", "scipy.optimize", "scipy.spatial")
    hidden: tuple[str, ...] = ()  # folders of installed packages that candidates cannot read
    trusted: bool = False  # for judges alone, so it has the user's environment variables


class Sandbox:
    """Runs at most one candidate per core. Candidates see only the environment variables that they are granted."""

    def __init__(self, limits: Limits) -> None:
        grants.check_readable(limits)
        self._variables = grants.users_variables(limits)
        self.limits = limits
        self.running = 0  # candidates started or waiting for a core
        cores = list(os.sched_getaffinity(0))
        random.Random().shuffle(cores)  # two commands on one machine should not both start from its first core
        self.workers = limits.workers or len(cores)
        self._free: asyncio.Queue[int] = asyncio.Queue()
        for core in islice(cycle(cores), self.workers):
            self._free.put_nowait(core)
        self._queue = asyncio.Lock()
        self.quiet = asyncio.Lock()  # held by a candidate that runs alone, and by other work that would disturb one
        self._forkers: dict[ForkerSetup, _Forker] = {}
        self._forker(ForkerSetup())  # it starts while the caller does other things

    async def __aenter__(self) -> Self:
        try:
            trial = await self.call({PROGRAM: "def run():\n    return 1"}, "run", timeout=60)
            failure = None if trial.error is None else trial.output or trial.error
        except _NotStarted as error:
            failure = str(error)
        except BaseException:
            await self.__aexit__()
            raise
        if failure:
            await self.__aexit__()
            raise UserError(
                f"cannot confine candidates here ({failure.strip().splitlines()[-1]}); to run model-written "
                "code with your own access to files and the network, set sandbox.confine=false"
            )
        return self

    async def __aexit__(self, *_: object) -> None:
        for forker in self._forkers.values():
            forker.stop()

    async def call(
        self,
        files: Mapping[str, str | bytes],
        entry: str,
        timeout: float,
        arguments: Sequence[Any] = (),
        judge: Path | None = None,
        alone: bool = False,
        access: Access = _NO_MORE,
    ) -> Outcome:
        """Call the program's function `entry`, or have `judge` run it. With `alone`, no other candidate runs."""
        job = self.job(files, entry, self.limits.timeout or timeout, arguments, judge, access)
        async with self._cores(alone or job.access.gpu):
            return await self._forker(ForkerSetup()).send(job, needs_gpu=access.gpu)

    async def converse(
        self, first: tuple[Job, ForkerSetup], second: tuple[Job, ForkerSetup]
    ) -> tuple[Outcome, Outcome]:
        """Run two jobs that share nothing but a pair of pipes. The first is stopped if it outlasts the second.

        They take turns, so they get one core: waking a process on another costs several times as much.
        """
        async with self._cores(alone=False) as (core,):
            forkers = self._forker(first[1]), self._forker(second[1])
            there = os.pipe()
            back = os.pipe()
            leader = asyncio.ensure_future(forkers[1].send(replace(second[0], core=core), there[0], back[1]))
            follower = forkers[0].send(replace(first[0], core=core), back[0], there[1], leader=leader)
            return await asyncio.gather(follower, leader)

    def job(
        self,
        files: Mapping[str, str | bytes],
        entry: str,
        timeout: float,
        arguments: Sequence[Any],
        judge: Path | None = None,
        access: Access = _NO_MORE,
    ) -> Job:
        limits = self.limits
        memory = int(limits.memory_gb * 2**30)
        hidden = tuple(grants.installation_of(access.python).hidden) if access.python else ()
        access = grants.granted(access, limits)
        return Job(files, entry, arguments, judge, timeout, memory, limits.processes, limits.confine, access, hidden)

    def _forker(self, setup: ForkerSetup) -> "_Forker":
        if setup not in self._forkers:
            self._forkers[setup] = _Forker(setup, self.limits.confine and not setup.trusted, self._variables)
        return self._forkers[setup]

    @asynccontextmanager
    async def _cores(self, alone: bool) -> AsyncIterator[list[int]]:
        """Take one core, or all of them."""
        count = self.workers if alone else 1
        taken: list[int] = []
        self.running += 1
        try:
            async with self.quiet if alone else nullcontext():
                async with self._queue:
                    while len(taken) < count:
                        taken.append(await self._free.get())
                yield taken
        finally:
            self.running -= 1
            for core in taken:
                self._free.put_nowait(core)


class _NotStarted(UserError):
    """A server died before its first job."""


class _Forker:
    def __init__(self, setup: ForkerSetup, confine: bool, granted: Mapping[str, str]) -> None:
        self._control, theirs = socket.socketpair()
        self._ready = False
        self._confine = confine
        self._granted = granted
        variables = {name: value for name, value in os.environ.items() if setup.trusted or name in _INHERITED}
        variables |= _ONE_THREAD | {"PYTHONHASHSEED": "0", "EFT_CACHE": str(cache_dir("").absolute())}
        # rustup would look under $HOME, which is the scratch folder.
        variables["RUSTUP_HOME"] = os.environ.get("RUSTUP_HOME") or str(Path.home() / ".rustup")
        settings = json.dumps({"confine": confine, "preload": setup.preload, "hidden": setup.hidden})
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "eft.sandbox.forker", str(theirs.fileno()), settings],
                env={**variables, **granted},
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                start_new_session=True,  # Ctrl-C reaches only us, so supervisors live to clean up
            )

    async def send(
        self, job: Job, *channel: int, leader: asyncio.Future[Outcome] | None = None, needs_gpu: bool = False
    ) -> Outcome:
        """The job takes `channel` over, and is stopped a moment after `leader` has ended."""
        if not (self._ready or self._control.recv(16)):
            last_words = self._process.communicate()[1].decode(errors="replace").strip().splitlines()[-1:]
            raise _NotStarted("".join(last_words) or "the sandbox's server died")
        self._ready = True
        ours, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(self._control, [b"."], [theirs.fileno(), *channel])
        for descriptor in channel:
            os.close(descriptor)
        reader, writer = await asyncio.open_unix_connection(sock=ours)
        try:
            writer.write(pickle.dumps(job))
            reading = asyncio.ensure_future(reader.read())
            if leader:
                await asyncio.wait([leader])
                if not (await asyncio.wait([reading], timeout=_GRACE_SECONDS))[0]:
                    writer.write_eof()
            answer = await reading
        finally:
            writer.close()
        if not answer:
            raise UserError(
                "the sandbox's supervisor died, perhaps out of memory or room in $TMPDIR; the same command resumes"
            )
        fields, denied_calls = json.loads(answer)
        outcome = Outcome(**{name: grants.without_values(value, self._granted) for name, value in fields.items()})
        if not self._confine:
            return outcome
        returned = grants.without_values(answer[:_SEARCHED_CHARACTERS].decode(errors="replace"), self._granted)
        denied = denials.explain(job, f"{returned}\n{outcome.output}", denied_calls, needs_gpu)
        if denied and outcome.error is not None:
            return replace(outcome, error=f"{outcome.error.rstrip('.')}. {denied}", denied=denied)
        return replace(outcome, denied=denied)

    def stop(self) -> None:
        self._control.close()
        if self._ready:
            with suppress(subprocess.TimeoutExpired):  # it ends once nothing is left of its jobs
                self._process.wait(_STOP_SECONDS)
        self._process.kill()
        self._process.wait()
        if self._process.stderr:
            self._process.stderr.close()
