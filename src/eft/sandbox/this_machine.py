"""Runs jobs on this machine: a scheduler gives each its turn, and a server that stays up forks it."""

import asyncio
import json
import os
import pickle
import socket
import subprocess
import sys
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

from eft.config import Limits
from eft.errors import UserError
from eft.machine import cache_dir
from eft.sandbox import denials, grants
from eft.sandbox.affinity import Core, SharedCpus, physical_cores
from eft.sandbox.job import PID_BYTES, PROGRAM, ForkerSetup, Job, Outcome
from eft.sandbox.place import Side
from eft.sandbox.scheduler import Need, Scheduler, Slot

_INHERITED = ("PATH", "LANG", "LD_LIBRARY_PATH", "TMPDIR", "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
_GRACE_SECONDS = 0.2
_STOP_SECONDS = 2
_START_SECONDS = 0.03  # a little more than forking and confining a job takes
_SEARCHED_CHARACTERS = 100_000  # of a returned value, for signs that something was denied
# A candidate has one core. NPROC sizes JAX's thread pools.
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NPROC"), "1")


class ThisMachine:
    """The place to run candidates by default, and what each node of a cluster runs."""

    def __init__(self, limits: Limits) -> None:
        grants.check_readable(limits)
        self._variables = grants.users_variables(limits)
        self._limits = limits
        cpus = os.sched_getaffinity(0)
        self.workers = limits.workers or len(cpus)
        self._scheduler = Scheduler(physical_cores(cpus), self.workers, SharedCpus(cpus))
        self._next_start: dict[Core, float] = {}
        self._forkers: dict[ForkerSetup, _Forker] = {}
        self._forker(ForkerSetup())  # it starts while the caller does other things

    async def open(self) -> None:
        limits = self._limits
        files = {PROGRAM: "def run():\n    return 1"}
        memory = int(limits.memory_gb * 2**30)
        try:
            trial = await self.run(Job(files, "run", (), None, 60, memory, limits.processes, limits.confine))
            failure = None if trial.error is None else trial.output or trial.error
        except _NotStarted as error:
            failure = str(error)
        except BaseException:
            await self.close()
            raise
        if failure:
            await self.close()
            raise UserError(
                f"cannot confine candidates here ({failure.strip().splitlines()[-1]}); to run model-written "
                "code with your own access to files and the network, set sandbox.confine=false"
            )

    async def close(self) -> None:
        for forker in self._forkers.values():
            forker.stop()

    async def run(self, job: Job) -> Outcome:
        needs_gpu = job.access.gpu
        job = grants.grant(job, self._limits)
        if job.timed and not job.access.gpu:
            return await self._run_timed(job, needs_gpu)
        async with self._scheduler.slot(Need.MACHINE if job.access.gpu else Need.NOTHING, job.rank) as slot:
            return await self._forker(ForkerSetup()).send(job, slot, needs_gpu=needs_gpu)

    async def _run_timed(self, job: Job, needs_gpu: bool) -> Outcome:
        """A run that something disturbed is made again with more room, until it has had the machine to itself."""
        for tries in count(1):
            async with self._scheduler.slot(Need.CORE, job.rank) as slot:
                assert slot.core is not None
                await self._stagger(slot.core)
                on_its_core = replace(job, core=slot.core.cpus)
                outcome = await self._forker(ForkerSetup()).send(on_its_core, slot, needs_gpu=needs_gpu)
                if not outcome.starved:
                    self._scheduler.note_calm()
                    break
                self._scheduler.note_disturbed(slot, again=tries > 1 and slot.had_company)
                if not slot.had_company:
                    break
        return outcome

    async def _stagger(self, core: Core) -> None:
        """Timed jobs that share a core would disturb each other just by starting at the same moment."""
        now = asyncio.get_running_loop().time()
        start = max(self._next_start.get(core, now), now)
        self._next_start[core] = start + _START_SECONDS
        await asyncio.sleep(start - now)

    async def converse(self, first: Side, second: Side) -> tuple[Outcome, Outcome]:
        jobs = grants.grant(first[0], self._limits), grants.grant(second[0], self._limits)
        async with self._scheduler.slot(Need.ONE_CPU, jobs[0].rank) as slot:
            forkers = self._forker(first[1]), self._forker(second[1])
            there = os.pipe()
            back = os.pipe()
            leader = asyncio.ensure_future(forkers[1].send(jobs[1], slot, there[0], back[1]))
            follower = forkers[0].send(jobs[0], slot, back[0], there[1], leader=leader)
            return await asyncio.gather(follower, leader)

    def generating(self, on_cpu: bool) -> AbstractAsyncContextManager[None]:
        """A model on the CPU takes every core, so it takes turns with timed jobs. On a GPU, with jobs that use one."""
        return self._scheduler.without(Need.MACHINE, Need.CORE) if on_cpu else self._scheduler.without(Need.MACHINE)

    def _forker(self, setup: ForkerSetup) -> "_Forker":
        if setup not in self._forkers:
            self._forkers[setup] = _Forker(setup, self._limits.confine and not setup.trusted, self._variables)
        return self._forkers[setup]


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
        self,
        job: Job,
        slot: Slot,
        *channel: int,
        leader: asyncio.Future[Outcome] | None = None,
        needs_gpu: bool = False,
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
            if slot.cpu is None:
                writer.write(pickle.dumps(job))
                await reader.readexactly(PID_BYTES)
            else:
                slot.attach(int.from_bytes(await reader.readexactly(PID_BYTES)))
                writer.write(pickle.dumps(job))
            reading = asyncio.ensure_future(reader.read())
            if leader:
                await asyncio.wait([leader])
                if not (await asyncio.wait([reading], timeout=_GRACE_SECONDS))[0]:
                    writer.write_eof()
            answer = await reading
        except asyncio.IncompleteReadError:
            answer = b""
        finally:
            writer.close()
        if not answer:
            raise UserError("the sandbox's supervisor died, perhaps out of memory; the same command resumes")
        if isinstance(report := json.loads(answer), str):
            raise UserError(f"the sandbox's supervisor failed ({report}); the same command resumes")
        fields, denied_calls = report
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
