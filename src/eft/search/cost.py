"""What a search will cost in tokens and in core-hours."""

import asyncio
import time
from collections.abc import Sequence
from statistics import fmean

from eft.config import SearchConfig, TestTimeRL
from eft.sandbox.client import Sandbox
from eft.tasks.task import Task

_CHARACTERS_PER_TOKEN = 3.5
_TEMPLATE_TOKENS = {"openevolve": 700, "short": 80}
_PAPERS_REPLY_TOKENS = 6865
_STARTS_TIMED = 16


def estimate(config: SearchConfig | TestTimeRL, tasks: Sequence[Task]) -> str:
    search = config.search
    each = config.seeds * config.iterations
    short = search.templates == "short"
    programs_shown = 1 if short else 1 + search.top_programs + 2 * search.diverse_programs
    characters = sum(len(task.statement) + programs_shown * len(task.program) for task in tasks)
    attempts = each * len(tasks)
    prompts = (
        each * characters / _CHARACTERS_PER_TOKEN + attempts * _TEMPLATE_TOKENS["short" if short else "openevolve"]
    )
    replies = attempts * min(config.max_new_tokens, _PAPERS_REPLY_TOKENS)
    return (
        f"{attempts:,} attempts. Estimated tokens: {prompts:,.0f} in prompts, more as the programs grow, and "
        f"{replies:,} in replies (at most {attempts * config.max_new_tokens:,})."
    )


async def estimate_core_hours(config: SearchConfig, tasks: Sequence[Task]) -> str:
    """The range of what scoring the children takes. It runs a few starting programs, evenly spread over the tasks."""
    count = min(len(tasks), _STARTS_TIMED)
    sample = [tasks[(2 * place + 1) * len(tasks) // (2 * count)] for place in range(count)]
    async with Sandbox(config.sandbox) as sandbox:
        free_cores = asyncio.Semaphore(sandbox.workers)

        async def seconds(task: Task) -> float:
            async with free_cores:
                started = time.monotonic()
                await task.evaluate(task.program, sandbox)
                return time.monotonic() - started

        typical = fmean(await asyncio.gather(*map(seconds, sample)))
    attempts_each = config.seeds * config.iterations
    limits = sum(config.sandbox.timeout or task.timeout or typical for task in tasks)
    return (
        f"Estimated core-hours: {_hours(attempts_each * len(tasks) * typical)} if children run as long as the starting "
        f"programs ({count} timed), and {_hours(attempts_each * limits)} if each runs to its time limit. "
        "Gains and noisy scores are measured again, which adds to both."
    )


def _hours(seconds: float) -> str:
    hours = seconds / 3600
    return f"{hours:,.0f}" if hours >= 10 else f"{hours:.2g}"
