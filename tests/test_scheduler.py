"""Which job runs when and where: on machines of any shape with no processes, and then on this one."""

import asyncio
import os
import random
import subprocess
import sys
from contextlib import AsyncExitStack

import pytest

from eft.config import Limits
from eft.sandbox import position, this_machine
from eft.sandbox.affinity import Core, physical_cores, share_of
from eft.sandbox.client import Sandbox
from eft.sandbox.job import Outcome
from eft.sandbox.scheduler import Need, Scheduler
from eft.sandbox.stopwatch import is_disturbed

OWN_CPUS = os.sched_getaffinity(0)
needs_two_cores = pytest.mark.skipif(len(physical_cores(OWN_CPUS)) < 2, reason="one core cannot be set aside")


class Machine:
    """A scheduler on made-up cores, with jobs that end when the test says so."""

    def __init__(self, cores, threads=1, workers=None):
        self.cores = [Core(tuple(range(first, cores * threads, cores))) for first in range(cores)]
        self.workers = workers or cores * threads
        self.shared = set(range(cores * threads))
        self.scheduler = Scheduler(self.cores, self.workers, self)
        self.running = {}
        self.jobs = {}

    def change(self, cpus, except_under):
        self.shared = cpus

    async def submit(self, name, need=Need.NOTHING, rank=0):
        async def job():
            async with self.scheduler.slot(need, rank) as slot:
                self.running[name] = slot
                try:
                    await asyncio.Event().wait()
                finally:
                    del self.running[name]

        self.jobs[name] = asyncio.ensure_future(job())
        await settle()

    async def end(self, name):
        self.jobs.pop(name).cancel()
        await settle()


async def settle():
    for _ in range(4):
        await asyncio.sleep(0)


def test_a_timed_job_starts_beside_running_ones_and_takes_both_threads_of_a_core():
    async def check():
        machine = Machine(cores=4, threads=2)
        for name in "abcdef":
            await machine.submit(name)
        await machine.submit("timed", Need.CORE)
        await machine.submit("late")
        assert set(machine.running) == {*"abcdef", "timed"}
        cpu = machine.running["timed"].cpu
        assert machine.shared == set(range(8)) - {cpu, cpu + 4}
        await machine.end("a")
        assert "late" in machine.running
        await machine.end("timed")
        assert machine.shared == set(range(8))

    asyncio.run(check())


def test_untimed_jobs_pass_timed_ones_that_wait_for_a_core_and_the_lowest_rank_goes_first():
    async def check():
        machine = Machine(cores=2)
        await machine.submit("first", Need.CORE)
        await machine.submit("second", Need.CORE)
        await machine.submit("untimed", rank=9)
        assert set(machine.running) == {"first", "untimed"}
        await machine.submit("ahead", rank=7)
        await machine.submit("behind", rank=3)
        await machine.end("untimed")
        await machine.end("first")
        assert set(machine.running) == {"second", "behind"}

    asyncio.run(check())


def test_timed_jobs_get_more_room_while_they_are_disturbed_and_less_once_it_is_calm():
    async def company(machine, disturbed):
        """How many untimed jobs start beside a timed one."""
        await machine.submit("timed", Need.CORE)
        for number in range(machine.workers):
            await machine.submit(number)
        count = len(machine.running) - 1
        if disturbed:
            machine.scheduler.note_disturbed(machine.running["timed"], again=True)
        else:
            for _ in range(16):
                machine.scheduler.note_calm()
        for name in list(machine.jobs):
            await machine.end(name)
        return count

    async def check():
        machine = Machine(cores=8)
        assert [await company(machine, disturbed=True) for _ in range(5)] == [7, 6, 3, 0, 0]
        assert [await company(machine, disturbed=False) for _ in range(5)] == [0, 3, 6, 7, 7]
        # Less room is tried, and fails. The next trial takes twice as much calm.
        turns = [True, False, True, False, False, False]
        assert [await company(machine, disturbed) for disturbed in turns] == [7, 6, 7, 6, 6, 7]

    asyncio.run(check())


def test_generation_takes_turns_with_timed_jobs_and_holds_no_other_back():
    async def check():
        machine = Machine(cores=4)
        await machine.submit("before", Need.CORE)
        async with AsyncExitStack() as stack:
            entering = asyncio.ensure_future(stack.enter_async_context(machine.scheduler.without(Need.CORE)))
            await settle()
            assert not entering.done()
            await machine.end("before")
            await entering
            await machine.submit("timed", Need.CORE)
            await machine.submit("untimed")
            assert set(machine.running) == {"untimed"}
        await settle()
        assert "timed" in machine.running

    asyncio.run(check())


@pytest.mark.parametrize("seed", range(30))
def test_on_any_machine_nothing_untimed_is_on_a_timed_core_and_every_job_gets_its_turn(seed):
    stream = random.Random(seed)
    cores, threads = stream.choice([1, 2, 3, 8]), stream.choice([1, 2])
    cpus = cores * threads

    def check_rules(machine):
        slots = list(machine.running.values())
        timed = [slot.core for slot in slots if slot.need is Need.CORE]
        assert len(slots) <= machine.workers
        assert bool(slots) == bool(machine.jobs)
        if len(slots) > 1:
            assert all(slot.had_company and slot.need is not Need.MACHINE for slot in slots)
            assert machine.shared == set(range(cpus)) - {cpu for core in timed for cpu in core.cpus}
        assert all(slot.cpu in machine.shared for slot in slots if slot.need is Need.ONE_CPU)
        if machine.workers <= cpus:
            assert len(set(timed)) == len(timed)
            assert len(slots) == 1 or len(slots) - len(timed) <= len(machine.shared)

    async def check():
        machine = Machine(cores, threads, workers=stream.choice([1, cpus, cpus, 4 * cpus]))
        for name in range(150):
            await machine.submit(name, stream.choices(list(Need), [8, 3, 8, 1])[0], stream.randrange(5))
            while machine.jobs and stream.random() < 0.45:
                ended = stream.choice([*machine.running, *machine.jobs])  # one that waits is given up
                if ended in machine.running and stream.random() < 0.05:
                    machine.scheduler.note_disturbed(machine.running[ended], again=True)
                await machine.end(ended)
            check_rules(machine)
        while machine.jobs:
            await machine.end(next(iter(machine.running)))
            check_rules(machine)
        assert machine.shared == set(range(cpus))

    asyncio.run(check())


def test_cores_are_read_from_the_kernel_and_slow_ones_are_not_for_timing(tmp_path):
    for cpu, (siblings, clock) in enumerate([("0-1", 5400), ("0-1", 5400), ("2-3", 5200), ("2-3", 5200), ("4", 4200)]):
        for name, value in {"topology/thread_siblings_list": siblings, "cpufreq/cpuinfo_max_freq": clock}.items():
            (tmp_path / f"cpu{cpu}" / name).parent.mkdir(parents=True)
            (tmp_path / f"cpu{cpu}" / name).write_text(f"{value}\n")
    assert physical_cores({0, 1, 3, 4}, tmp_path) == [Core((0, 1)), Core((3,)), Core((4,), full_speed=False)]
    assert physical_cores({0, 1}, tmp_path / "hidden") == [Core((0,)), Core((1,))]


def test_ranks_get_whole_cores_of_their_own_if_there_are_enough():
    cores = [Core((first, first + 5)) for first in range(5)]
    assert [share_of(cores, rank, 2) for rank in range(2)] == [{0, 5, 1, 6}, {2, 7, 3, 8, 4, 9}]
    assert share_of(cores[:1], 1, 2) == {0, 5}


@pytest.mark.parametrize(
    ("ran", "waited", "idle", "disturbed"),
    [
        pytest.param(9.9, 0.1, [0], False, id="undisturbed"),
        pytest.param(8, 2, [0], True, id="another program on its CPU"),
        pytest.param(5, 5, [5], False, id="its own processes wait for each other"),
        pytest.param(0.1, 0.1, [0], False, id="another program runs while it sleeps"),
        pytest.param(10, 0, [0, 5], True, id="a busy sibling"),
        pytest.param(0.1, 0, [9.9, 0], False, id="a busy sibling while it sleeps"),
    ],
)
def test_what_counts_as_a_disturbance_of_ten_seconds(ran, waited, idle, disturbed):
    assert is_disturbed(10, ran, waited, idle) == disturbed


# It says that it has started, waits for a file, and returns the CPUs of itself, of a thread and of a child process.
WAITS = """
import os, subprocess, threading, time
def run(signal):
    child = subprocess.Popen(["sleep", "600"])
    thread = threading.Thread(target=time.sleep, args=(600,), daemon=True)
    thread.start()
    while not os.path.exists(signal):
        time.sleep(0.01)
    return [sorted(os.sched_getaffinity(each)) for each in (0, thread.native_id, child.pid)]
"""


@needs_two_cores
def test_running_candidates_and_this_process_leave_a_timed_candidates_core_and_come_back(tmp_path, monkeypatch):
    # On a busy machine the timed one would be run again.
    monkeypatch.setattr(this_machine, "Outcome", lambda **fields: Outcome(**fields | {"starved": False}))

    async def check():
        async with Sandbox(Limits(workers=4 * len(OWN_CPUS), readable=[tmp_path])) as sandbox:

            def start(name, timed=False):
                arguments = [str(tmp_path / name)]
                return asyncio.ensure_future(sandbox.call({"program.py": WAITS}, "run", 60, arguments, timed=timed))

            async def cpus_of(name, job):
                (tmp_path / name).touch()
                own, *others = (await job).value
                assert others == [own, own]
                return set(own)

            early, outlasting = start("early"), start("outlasting")
            await asyncio.sleep(0.3)
            timed = start("timed", timed=True)
            late = start("late")
            during = [await cpus_of("late", late), await cpus_of("early", early), os.sched_getaffinity(0)]
            return during, await cpus_of("timed", timed), await cpus_of("outlasting", outlasting)

    during, timed, afterwards = asyncio.run(asyncio.wait_for(check(), 60))
    (core,) = [core for core in physical_cores(OWN_CPUS) if timed == {core.cpus[0]}]
    assert during == [OWN_CPUS - set(core.cpus)] * 3
    assert afterwards == os.sched_getaffinity(0) == OWN_CPUS


def test_another_program_on_a_timed_candidates_core_disturbs_one_that_computes_and_not_one_that_sleeps():
    spin = "import time\ndef run():\n    end = time.process_time() + 0.1\n    while time.process_time() < end: pass"
    sleep = "import time\nrun = lambda: time.sleep(0.1)"

    async def outcomes():
        async with Sandbox(Limits()) as sandbox:
            return [await sandbox.call({"program.py": each}, "run", 60, timed=True) for each in (spin, sleep)]

    os.sched_setaffinity(0, [min(OWN_CPUS)])
    other = subprocess.Popen([sys.executable, "-c", "while True: pass"], start_new_session=True)
    try:
        assert [outcome.starved for outcome in asyncio.run(outcomes())] == [True, False]
    finally:
        other.kill()
        other.wait()
        os.sched_setaffinity(0, OWN_CPUS)


@needs_two_cores
@pytest.mark.parametrize("always", [False, True])
def test_a_disturbed_timing_is_made_again_until_it_is_calm_or_has_had_the_machine_to_itself(monkeypatch, always):
    runs = []

    async def send(self, job, slot, needs_gpu):
        await asyncio.sleep(0.001)
        if job.timed:
            runs.append(slot.had_company)
        return Outcome(value=len(runs), starved=job.timed and (always or len(runs) == 1))

    async def check():
        async with Sandbox(Limits()) as sandbox:

            async def keep_busy():
                position.enter("another search", 1)
                while True:
                    await sandbox.call({}, "run", 1)

            others = [asyncio.ensure_future(keep_busy()) for _ in range(2 * sandbox.workers)]
            outcome = await sandbox.call({}, "run", 1, timed=True)
            for other in others:
                other.cancel()
            return outcome

    monkeypatch.setattr(this_machine._Forker, "send", send)
    assert asyncio.run(asyncio.wait_for(check(), 20)).value == len(runs)
    if always:
        assert runs[-1] is False
        assert len(runs) >= 3
        assert all(runs[:-1])
    else:
        assert runs == [True, True]
