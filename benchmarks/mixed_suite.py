"""The workload of benchmarks.scheduling: tasks whose candidates take known times, and a model of known latency."""

import json
import random
import threading
import time
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from tests.stand_in import StandIn, mutate

_REPLY_SPREAD = 0.4  # of the logarithm of a reply's seconds
_UNTIMED_SPREAD = 1.0  # likewise for a candidate's: one in 20 takes five times the median
_TIMED_SPREAD = 0.3
_LONGEST = 20  # times the median, as a time limit would have it

# The scripted mutator changes one of the first three lines, and every such edit draws the seconds anew.
_PROGRAM = """
a = 5.0
b = 7.0
c = 3.0
import random, time

def seconds():
    return {median} * min(random.Random(str(("{name}", a, b, c))).lognormvariate(0, {spread}), {longest})

def run():
    start = time.perf_counter()
    if {computes}:
        end = time.process_time() + seconds()
        while time.process_time() < end:
            sum(range(1000))
    else:
        time.sleep(seconds())
    quality = 100 / (1 + abs(a - 6) + abs(b - 5) + abs(c - 4))
    return quality * seconds() / (time.perf_counter() - start) if {timed} else quality
"""


@dataclass(frozen=True)
class Workload:
    untimed_tasks: int
    timed_tasks: int
    iterations: int
    candidate_seconds: float  # the median over the tasks, whose own medians range from half to twice this
    timed_seconds: float  # the median on a timed task
    computes: bool  # or else candidates sleep
    reply_seconds: float  # the median
    model_slots: int  # replies that the server writes at once
    workers: int | None = None  # by default one for each core

    def write_tasks(self, folder: Path) -> list[Path]:
        """Write the tasks in our layout. Each folder is named after its task."""
        tasks = []
        for number in range(self.untimed_tasks):
            median = self.candidate_seconds * 2 ** (2 * number / max(self.untimed_tasks - 1, 1) - 1)
            tasks.append(self._write(folder / f"untimed_{number}", median, timed=False))
        for number in range(self.timed_tasks):
            tasks.append(self._write(folder / f"timed_{number}", self.timed_seconds, timed=True))
        return tasks

    def _write(self, folder: Path, median: float, timed: bool) -> Path:
        spread = _TIMED_SPREAD if timed else _UNTIMED_SPREAD
        program = _PROGRAM.format(
            name=folder.name, median=median, spread=spread, longest=_LONGEST, computes=self.computes, timed=timed
        )
        return write_task(folder, program, timed)


def write_task(folder: Path, program: str, timed: bool) -> Path:
    """A task whose value is what the program's `run()` returns."""
    folder.mkdir(parents=True)
    task = {"domain": "benchmark", "statement": "Raise the value.", "entry": "run", "direction": "maximize"}
    (folder / "task.yaml").write_text(json.dumps(task | {"timeout": 600, "timed": timed, "tasks": {folder.name: {}}}))
    (folder / "program.py.jinja").write_text(program)
    (folder / "verifier.py").write_text("def verify(answer):\n    return answer\n")
    return folder


def candidate_seconds(program: str) -> float:
    """How long one of the workload's programs is meant to take."""
    names: dict[str, Any] = {}
    exec(program, names)
    return float(names["seconds"]())


def reply_seconds(median: float, seed: int) -> float:
    return median * random.Random(seed).lognormvariate(0, _REPLY_SPREAD)


def model_server(workload: Workload) -> StandIn:
    """A server that changes one number of the parent, after the time that a reply with that seed takes."""
    server = StandIn()
    slots = threading.Semaphore(workload.model_slots)
    unseeded = count(1)  # OpenEvolve sends no seed

    def answer(body: dict[str, Any]) -> Any:
        seed = body.get("seed") or next(unseeded)
        with slots:
            time.sleep(reply_seconds(workload.reply_seconds, seed))
        return mutate(body | {"seed": seed})

    server.answer = answer
    return server
