"""How well a search fills one machine, and whether timed scores stay true while it does.

python -m benchmarks.scheduling bound       # wall time against the best that any schedule could do
python -m benchmarks.scheduling openevolve  # stock OpenEvolve on the workload whose candidates compute
python -m benchmarks.scheduling scores      # timed scores beside other candidates, against a quiet machine's
"""

import argparse
import asyncio
import json
import sys
import tempfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks import measure
from benchmarks.mixed_suite import Workload, candidate_seconds, model_server, reply_seconds, write_task
from benchmarks.search import stock_command
from eft.config import Limits, TaskSources
from eft.machine import usable_cores
from eft.sandbox.client import Sandbox
from eft.tasks.family import Family
from eft.tasks.suites import resolve
from eft.tasks.task import Task

_AT_ONCE = 5  # attempts of a search in flight, by default
_COMPUTING = Workload(6, 1, 25, 0.25, 0.25, computes=True, reply_seconds=4, model_slots=64)
_SLEEPING = Workload(16, 3, 100, 0.4, 0.4, computes=False, reply_seconds=1.5, model_slots=64, workers=16)
_RUNS = {
    "computing": _COMPUTING,
    "sleeping": _SLEEPING,
    "small-server": replace(_SLEEPING, untimed_tasks=10, timed_tasks=2, iterations=70, model_slots=16),
    "few-searches": replace(_SLEEPING, untimed_tasks=5, timed_tasks=1, iterations=50),
}

# `eft collect`, noting each reply and each run of a program that the searches ask for.
_TRACED = """
import json, sys
import eft
from eft.llm.endpoint import EndpointMutator
from eft.sandbox import position
from eft.sandbox.client import Sandbox

events = []
call, reply = Sandbox.call, EndpointMutator.reply
Sandbox.call = lambda self, files, *rest: note(program=files["program.py"]) or call(self, files, *rest)
EndpointMutator.reply = lambda self, request: note(seed=request.seed) or reply(self, request)
note = lambda **event: events.append(vars(position.current()) | event)
eft.run("collect", *sys.argv[2:])
with open(sys.argv[1], "w") as file:
    json.dump(events, file)
"""

_SELF_TIMED = """
import time
import numpy as np
def run():
    data = np.ones({numbers})
    start = time.perf_counter()
    {work}
    return 1 / (time.perf_counter() - start)
"""
_TIMED_PROGRAMS = {
    "a loop that times itself": _SELF_TIMED.format(numbers=1, work="sum(n * n for n in range(4_000_000))"),
    "a sum over 160 MB that times itself": _SELF_TIMED.format(
        numbers=20_000_000, work="[data.sum() for _ in range(20)]"
    ),
}
_NEIGHBOUR = """
import time
import numpy as np
def run():
    data = np.ones({numbers})
    end = time.monotonic() + 0.6
    while time.monotonic() < end:
        data.sum()
"""
_NEIGHBOURS = {"loops": _NEIGHBOUR.format(numbers=1), "sums over 160 MB": _NEIGHBOUR.format(numbers=20_000_000)}


def lower_bounds(events: list[dict[str, Any]], workload: Workload, workers: int) -> dict[str, float]:
    """The seconds that each resource needs for the work, and those of the longest chain. None counts any overhead."""
    attempts: dict[str, dict[int, float]] = defaultdict(lambda: defaultdict(float))  # by task and iteration
    outside: dict[str, list[tuple[bool, float]]] = defaultdict(list)  # measurements of the start, and of the result
    candidates = 0.0
    replies = 0.0
    for event in events:
        if "seed" in event:
            seconds = reply_seconds(workload.reply_seconds, event["seed"])
            replies += seconds
            attempts[event["search"].split("/")[0]][event["iteration"]] += seconds
            continue
        seconds = candidate_seconds(event["program"])
        candidates += seconds
        task = event["program"].split('"')[1]
        if event["iteration"]:
            attempts[task][event["iteration"]] += seconds
        else:
            outside[task].append((task in attempts, seconds))
    chains = []
    for task, by_iteration in attempts.items():
        committed = [outside[task][0][1]] * _AT_ONCE  # the first prompts need one measurement of the start at least
        for iteration in sorted(by_iteration):
            committed.append(max(committed[-1], committed[-_AT_ONCE] + by_iteration[iteration]))
        chains.append(committed[-1] + sum(seconds for is_result, seconds in outside[task] if is_result))
    return {"workers": candidates / workers, "model": replies / workload.model_slots, "chain": max(chains)}


def run_ours(workload: Workload, workers: int) -> tuple[float, dict[str, float]]:
    with tempfile.TemporaryDirectory() as scratch, model_server(workload) as server:
        tasks = ",".join(map(str, workload.write_tasks(Path(scratch, "tasks"))))
        trace = Path(scratch, "trace.json")
        settings = [f"tasks=[{tasks}]", f"iterations={workload.iterations}", f"sandbox.workers={workers}", "seeds=1"]
        settings += [f"endpoint.concurrency={workload.model_slots}", f"out={scratch}/out", *server.overrides]
        seconds, _ = measure.run([sys.executable, "-c", _TRACED, trace, *settings], watch_memory=False)
        return seconds, lower_bounds(json.loads(trace.read_text()), workload, workers)


def against_the_bound(runs: dict[str, Workload]) -> None:
    print("| Run | Searches | Workers | Bound: workers, s | model, s | chain, s | eft, s | Over the bound |")
    print("|---" + "|---:" * 7 + "|")
    for name, workload in runs.items():
        workers = workload.workers or usable_cores()
        seconds, bounds = run_ours(workload, workers)
        searches = f"{workload.untimed_tasks} + {workload.timed_tasks} timed"
        figures = " | ".join(f"{each:.1f}" for each in (*bounds.values(), seconds))
        print(f"| {name} | {searches} | {workers} | {figures} | {seconds / max(bounds.values()) - 1:.0%} |", flush=True)


def against_openevolve(workload: Workload) -> None:
    print("| OpenEvolve's `parallel_evaluations` | Seconds |\n|---|---:|")
    for at_once in (1, _AT_ONCE):
        with tempfile.TemporaryDirectory() as scratch, model_server(workload) as server:
            commands = []
            for folder in workload.write_tasks(Path(scratch, "tasks")):
                (task,) = resolve([str(folder)], TaskSources())
                out = Path(scratch, task.name)
                commands.append(stock_command(task, Family.read(folder), out, server.url, workload.iterations, at_once))
            seconds, _ = measure.run(*commands, env={"OMP_NUM_THREADS": "1"}, watch_memory=False)
            assert len(server.requests) == len(commands) * workload.iterations
        print(f"| {at_once}{', its default' if at_once == 1 else ''} | {seconds:.1f} |", flush=True)


async def _score_beside(task: Task, neighbour: str | None, sandbox: Sandbox, times: int) -> list[float]:
    """Score a task's own program while all the other workers run `neighbour`."""
    scores: list[float] = []

    async def keep_busy(program: str) -> None:
        while len(scores) < times:
            await sandbox.call({"program.py": program}, "run", 600)

    async with asyncio.TaskGroup() as others:
        if neighbour:
            for _ in range(sandbox.workers - 1):
                others.create_task(keep_busy(neighbour))
        await asyncio.sleep(0.1)
        for _ in range(times):
            scores.append((await task.evaluate(task.program, sandbox)).score)
    return scores


async def timed_scores(rounds: int, times: int) -> None:
    print("Medians of the scores, over the median on a quiet machine. In brackets, the lowest and highest.\n")
    print("| Task | Workers | Quiet | " + " | ".join(f"Beside {name}" for name in _NEIGHBOURS) + " |")
    print("|---" + "|---:" * (2 + len(_NEIGHBOURS)) + "|")
    with tempfile.TemporaryDirectory() as scratch:
        sources = {"`psd_cone_projection`": "psd_cone_projection"}
        for number, (name, program) in enumerate(_TIMED_PROGRAMS.items()):
            sources[name] = str(write_task(Path(scratch, f"timed_{number}"), program, timed=True))
        loop = next(iter(_TIMED_PROGRAMS.values()))
        sources["the loop, not marked as timed"] = str(write_task(Path(scratch, "control"), loop, timed=False))
        for workers in (usable_cores(), 2 * usable_cores()):
            async with Sandbox(Limits(workers=workers)) as sandbox:
                for name, source in sources.items():
                    (task,) = resolve([source], TaskSources(start="short"))
                    scores: dict[str | None, list[float]] = defaultdict(list)
                    for _ in range(rounds):  # in turn, so that a drift of the machine touches all alike
                        for neighbour in (None, *_NEIGHBOURS.values()):
                            scores[neighbour] += await _score_beside(task, neighbour, sandbox, times)
                    quiet = median(scores[None])
                    cells = [measure.spread([each / quiet for each in found], ".2f") for found in scores.values()]
                    print(f"| {name} | {workers} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["bound", "openevolve", "scores"])
    parser.add_argument("--tiny", action="store_true", help="only to see that it runs")
    parser.add_argument("--runs", nargs="+", choices=_RUNS, default=_RUNS, help="for bound; each takes 1 to 3 minutes")
    options = parser.parse_args()
    runs = _RUNS
    if options.tiny:
        tiny: dict[str, Any] = {"untimed_tasks": 1, "timed_tasks": 1, "iterations": 2}
        tiny |= {"reply_seconds": 0.1, "timed_seconds": 0.02}
        runs = {name: replace(workload, **tiny) for name, workload in runs.items()}
    print(measure.machine(), "\n")
    if options.part == "bound":
        against_the_bound({name: runs[name] for name in options.runs})
    elif options.part == "openevolve":
        against_openevolve(runs["computing"])
    else:
        asyncio.run(timed_scores(1, 1) if options.tiny else timed_scores(rounds=3, times=3))


if __name__ == "__main__":
    main()
