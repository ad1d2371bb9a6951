"""Scores the starting program of every ready task of open-galapagos, confined and with its evaluator run plainly.

    python -m benchmarks.catalogue [--tasks CHOICE ...] [--data KEY=FOLDER ...] [--gpu] [--out FILE]

Each task's result is appended to the output file, so the same command goes on where it stopped.
"""

import argparse
import asyncio
import json
import math
import os
import signal
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import median

from eft.config import Limits, TaskSources
from eft.machine import die_with_parent, usable_cores
from eft.sandbox.client import Sandbox
from eft.tasks.card_source import CardSource
from eft.tasks.held_out import held_out_by_name
from eft.tasks.outside_data import SYMBOLIC_REGRESSION, as_hub_cache
from eft.tasks.suites import packaged, resolve
from eft.tasks.task import Task
from eft.terminal import progress, say, show_table

# None of our code, and no confinement. A confined program starts with the same two seeds.
_PLAINLY = """
import json, random, sys, numpy
random.seed(0), numpy.random.seed(0)
sys.path.insert(0, sys.argv[1])
import evaluator
result = evaluator.evaluate(sys.argv[2])
with open("score", "w") as file:
    json.dump(float(result["combined_score"]), file)
"""
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_INHERITED = ("PATH", "LD_LIBRARY_PATH", "CUDA_VISIBLE_DEVICES", "CUDA_HOME", "TRITON_LIBCUDA_PATH")
_MOST_PAIRS = 5  # if the two ways are alike, five scores of each fail to overlap once in 126 tasks
_TIMED_TOLERANCE = 0.01
_AGREEING = ("equal", "within noise")


@dataclass
class Comparison:
    """One task's scores. A score is None where there was no valid result."""

    task: str
    version: str
    timed: bool
    has_plain_run: bool  # not FrontierCS, whose own evaluator is a client of a service in Docker
    confined: list[float | None] = field(default_factory=list)
    plain: list[float | None] = field(default_factory=list)
    seconds: float = 0  # of the first confined evaluation
    error: str | None = None

    @property
    def verdict(self) -> str:
        ours = [score for score in self.confined if score is not None]
        theirs = [score for score in self.plain if score is not None]
        if len(ours) < len(self.confined):
            return "invalid"
        if not self.has_plain_run:
            return "confined only"
        if not theirs:
            return "differs"
        if all(math.isclose(score, ours[0], rel_tol=1e-9) for score in ours + theirs):
            return "equal"
        overlap = min(ours) <= max(theirs) and min(theirs) <= max(ours)
        close = self.timed and math.isclose(median(ours), median(theirs), rel_tol=_TIMED_TOLERANCE)
        return "within noise" if overlap or close else "differs"


async def score_plainly(source: CardSource, sources: TaskSources) -> float | None:
    card = source.card
    environment = {"PYTHONHASHSEED": "0", "HF_HUB_OFFLINE": "1"} | _ONE_THREAD
    environment |= {name: os.environ[name] for name in _INHERITED if name in os.environ}
    if source.data:
        environment["HF_HUB_CACHE"] = str(as_hub_cache(SYMBOLIC_REGRESSION, sources.task_data))
    with tempfile.TemporaryDirectory() as folder:
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-B", "-c", _PLAINLY, card.folder, card.program_file),
            cwd=folder,
            env=environment | {"HOME": folder, "TMPDIR": folder},
            stdout=asyncio.subprocess.DEVNULL,
            stderr=asyncio.subprocess.DEVNULL,
            start_new_session=True,
            preexec_fn=partial(die_with_parent, signal.SIGKILL),
        )
        try:
            await asyncio.wait_for(process.wait(), card.timeout)
        except TimeoutError:
            os.killpg(process.pid, signal.SIGKILL)
            await process.wait()
        with suppress(OSError, ValueError):
            return float(Path(folder, "score").read_text())
    return None


async def compare(task: Task, source: CardSource, sources: TaskSources, sandbox: Sandbox) -> Comparison:
    """Score both ways in turn, until they agree or it is clear that they do not."""
    found = Comparison(task.name, task.version, task.timed, has_plain_run=task.third_party)
    for _ in range(_MOST_PAIRS):
        started = time.monotonic()
        evaluation = await task.evaluate(task.program, sandbox)
        found.seconds = found.seconds or time.monotonic() - started
        found.confined.append(None if evaluation.error else evaluation.score)
        found.error = evaluation.error
        if found.has_plain_run:
            found.plain.append(await score_plainly(source, sources))
        if found.verdict != "differs" or found.plain[-1] is None:
            break
    return found


async def compare_all(tasks: Sequence[Task], sources: TaskSources, out: Path, workers: int, gpu: bool) -> None:
    by_name = {each.name: each for each in packaged("galapagos")}
    waiting = iter(tasks)
    with progress("Scoring", len(tasks)) as advance, out.open("a") as file:

        async def work() -> None:
            async with Sandbox(Limits(gpu=gpu, workers=1)) as sandbox:
                for task in waiting:
                    found = await compare(task, by_name[task.name], sources, sandbox)
                    print(json.dumps(vars(found)), file=file, flush=True)
                    advance()

        await asyncio.gather(*(work() for _ in range(min(workers, len(tasks)))))


def read_comparisons(out: Path) -> dict[str, Comparison]:
    rows = map(json.loads, out.read_text().splitlines()) if out.exists() else ()
    return {row["task"]: Comparison(**row) for row in rows}


def show(comparisons: dict[str, Comparison], sources: TaskSources) -> None:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for each in packaged("galapagos"):
        if held_out_by_name(each.name):
            continue
        states = ["training"]
        if found := comparisons.get(each.name):
            states += ["scored", "agree" if found.verdict in _AGREEING else found.verdict]
        elif each.data and each.lacks(sources, gpu=True):
            states.append("await data")
        counts[each.card.family or "none"].update(states)
    columns = ["training", "scored", "agree", "confined only", "differs", "invalid", "await data"]
    rows = [*sorted(counts.items()), ("all", sum(counts.values(), Counter()))]
    show_table(["family", *columns], [(family, *(row[column] for column in columns)) for family, row in rows])
    for found in comparisons.values():
        if found.verdict in ("differs", "invalid"):
            say(f"{found.task}: {found.verdict}; confined {found.confined}, plain {found.plain}. {found.error or ''}")
    agreeing = [found for found in comparisons.values() if found.verdict in _AGREEING]
    say(
        f"{len(agreeing)} agree, all with a valid start: {sum(found.verdict == 'equal' for found in agreeing)} to nine "
        f"digits, and the others within noise. Of them, {sum(found.confined[0] == 0 for found in agreeing)} start at 0."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tasks", nargs="+", default=["galapagos"], help="such as galapagos/algotune_*")
    parser.add_argument("--data", nargs="+", default=[], metavar="KEY=FOLDER", help="as task_data")
    parser.add_argument("--gpu", action="store_true", help="as sandbox.gpu=true")
    parser.add_argument("--workers", type=int, help="tasks at once; by default one per core, or one with --gpu")
    parser.add_argument("--out", type=Path, default=Path("outputs/catalogue.jsonl"))
    options = parser.parse_args()
    sources = TaskSources(task_data=dict(each.split("=", 1) for each in options.data))
    done = {name: found.version for name, found in read_comparisons(options.out).items()}
    tasks = [task for task in resolve(options.tasks, sources, options.gpu) if done.get(task.name) != task.version]
    options.out.parent.mkdir(parents=True, exist_ok=True)
    workers = options.workers or (1 if options.gpu else usable_cores())
    asyncio.run(compare_all(tasks, sources, options.out, workers, options.gpu))
    show(read_comparisons(options.out), sources)


if __name__ == "__main__":
    main()
