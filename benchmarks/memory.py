"""The peak memory of a large collection: to run it, to resume it, and to add a task once it has finished.

python -m benchmarks.memory --tasks 355 --attempts 500

The searches are `eft collect`'s own, with their prompts, populations and journals. Quick stand-ins write the
replies and score the programs. With the default prompts the journals take 0.2 MB of $TMPDIR for each attempt.
"""

import argparse
import asyncio
import random
import re
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from benchmarks import measure
from eft.cli.compose import load_config
from eft.config import SearchConfig
from eft.llm.mutator import Mutator, Request
from eft.models.checkpoints import ModelDescription
from eft.prompts import DIVIDER, REPLACE, SEARCH
from eft.records import Reply
from eft.sandbox.client import Sandbox
from eft.search.runner import SearchPlan, search_all
from eft.tasks.task import Evaluation, Task
from eft.terminal import show_table

_PROGRAM_BYTES = 20_000
_LINES_EDITED = 6
_FAILING_SHARE = 0.2
_BLOCK = re.compile(r"# begin\n(.*?)\n# end", re.DOTALL)


def _noise(stream: random.Random, lines: int) -> str:
    """Comments of unequal lengths. They take as much memory as code, and less time to parse."""
    return "\n".join(f"# {stream.randbytes(stream.randint(20, 40)).hex()}" for _ in range(lines))


def _block(stream: random.Random) -> str:
    return f"score = {stream.random()}\n{_noise(stream, _LINES_EDITED - 1)}"


async def _evaluate(code: str, sandbox: Sandbox) -> Evaluation:
    score = float(code.partition("score = ")[2].partition("\n")[0])
    if score < _FAILING_SHARE:
        return Evaluation.invalid("ValueError: too low", output=code[:2000])
    return Evaluation.valid(score, score)


def _task(number: int) -> Task:
    stream = random.Random(number)
    program = f"# begin\nscore = 0.5\n# end\n{_noise(stream, _PROGRAM_BYTES // 40)}"[:_PROGRAM_BYTES]
    return Task(f"task_{number}", "toy", "Go high.", program, "python", True, None, None, "1", "1", _evaluate)


class BlockMutator:
    """Rewrites a few lines, so that every child is a new program."""

    sampling = None
    seconds = 0.3  # for each reply, so that requests queue

    async def reply(self, request: Request) -> Reply:
        user = request.messages[-1]["content"]  # a copy, as a request to a server holds
        await asyncio.sleep(self.seconds)
        old = _BLOCK.search(user, user.rindex("# begin\n"))
        assert old is not None
        answer = "\n".join([SEARCH, old[1], DIVIDER, _block(random.Random(request.seed)), REPLACE])
        return Reply(answer, "Let me think. " * 300, "stop", len(request.user) // 4, 1200)


@asynccontextmanager
async def _open_mutator(config: SearchConfig, sandbox: Sandbox) -> AsyncIterator[Mutator]:
    yield BlockMutator()


def collect(out: Path, tasks: int, attempts: int, search: str) -> None:
    overrides = [f"iterations={attempts}", f"search={search}", "scripted=true", "wandb=false", f"out={out}"]
    config = load_config("collect", SearchConfig, overrides)
    plan = SearchPlan("collect", config, [_task(number) for number in range(tasks)], ModelDescription("stand-in"), None)
    results = plan.run(partial(search_all, plan, _open_mutator)).results
    assert [result.attempts for result in results] == [attempts] * tasks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tasks", type=int, default=24)
    parser.add_argument("--attempts", type=int, default=500)
    parser.add_argument("--search", default="paper")
    parser.add_argument("--collect-into", type=Path, help="run one collection in this process, and measure nothing")
    options = parser.parse_args()
    if options.collect_into:
        collect(options.collect_into, options.tasks, options.attempts, options.search)
        return
    commands = {
        "run": (options.tasks, options.attempts),
        "resume, for five more attempts each": (options.tasks, options.attempts + 5),
        "add a task": (options.tasks + 1, options.attempts + 5),
    }
    rows = []
    with tempfile.TemporaryDirectory(prefix="eft-memory-") as out:
        for name, (tasks, attempts) in commands.items():
            size = ["--tasks", tasks, "--attempts", attempts, "--search", options.search]
            _, peak = measure.run([sys.executable, "-m", "benchmarks.memory", *size, "--collect-into", out])
            journals = sum(path.stat().st_size for path in Path(out).glob("*/*/transitions.jsonl"))
            rows.append([name, tasks, attempts, f"{journals / 2**30:.2f}", f"{peak:.3f}"])
    show_table(["command", "tasks", "attempts", "journals, GB", "peak memory, GB"], rows)


if __name__ == "__main__":
    main()
