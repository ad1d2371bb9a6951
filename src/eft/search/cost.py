"""What a search will cost in tokens and in hours."""

import asyncio
import math
import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from statistics import fmean

from eft.config import MutatorConfig, SearchConfig, TestTimeRL
from eft.config.search import seed_numbers
from eft.lengths import PAPER_REPLY_TOKENS, estimated_tokens
from eft.sandbox.client import Sandbox
from eft.tasks.task import Task

_TEMPLATE_TOKENS = {"openevolve": 700, "short": 80}
_STARTS_TIMED = 16
_TOKENS_PER_SECOND_OF_ONE_REPLY = 50  # a guess at a busy server

Made = Mapping[tuple[str, int], int]  # the attempts that have been made already, by task and seed


def estimate(config: SearchConfig | TestTimeRL, tasks: Sequence[Task], made: Made | None = None) -> str:
    """The tokens of the attempts that are missing."""
    search = config.search
    missing = {task.name: sum(_missing(config, task, made or {})) for task in tasks}
    short = search.templates == "short"
    programs_shown = 1 if short else 1 + search.top_programs + 2 * search.diverse_programs
    characters = sum(missing[task.name] * (len(task.statement) + programs_shown * len(task.program)) for task in tasks)
    attempts = sum(missing.values())
    prompts = estimated_tokens(characters) + attempts * _TEMPLATE_TOKENS["short" if short else "openevolve"]
    replies = attempts * reply_tokens(config)
    return (
        f"{attempts:,} attempts. Estimated tokens: {prompts:,} in prompts, more as the programs grow, and "
        f"{replies:,} in replies (at most {attempts * config.max_new_tokens:,})."
    )


async def estimate_hours(config: SearchConfig, tasks: Sequence[Task], made: Made) -> str:
    """The core-hours and the hours that the missing attempts take, with what that assumes."""
    missing = {task.name: _missing(config, task, made) for task in tasks}
    tasks = [task for task in tasks if any(missing[task.name])]
    if not tasks:
        return "Nothing is left to do."
    timings, workers = await _time_starts(config, tasks)
    typical = fmean(timings.values())
    seconds = {task.name: timings.get(task.name, typical) for task in tasks}
    scoring = sum(sum(missing[name]) * each for name, each in seconds.items())
    at_the_limits = sum(sum(missing[task.name]) * (config.sandbox.timeout or task.timeout or typical) for task in tasks)

    tokens = 0 if config.scripted else reply_tokens(config)
    one_reply = min(_TOKENS_PER_SECOND_OF_ONE_REPLY, config.tokens_per_second)
    requests = config.endpoint.concurrency * len(config.endpoint.urls) or math.inf
    all_replies = min(config.tokens_per_second, requests * one_reply)
    rounds = {name: math.ceil(max(missing[name]) / config.search.in_flight) for name in seconds}
    bounds = {
        f"scoring on {workers} workers": scoring / workers,
        "the longest search's attempts, one round after another": max(
            rounds[name] * (tokens / one_reply + seconds[name]) for name in seconds
        ),
    }
    assumed = "children as quick as the starting programs"
    if tokens:
        bounds["writing the replies"] = sum(map(sum, missing.values())) * tokens / all_replies
        assumed += (
            f", and replies of {tokens:,} tokens at {one_reply:g} a second each and {all_replies:,g} in all. "
            "The speeds are guesses: set tokens_per_second= to your server's"
        )
    parts = "; ".join(f"{_hours(each)} for {name}" for name, each in bounds.items())
    return (
        f"Estimated core-hours: {_hours(scoring)} if children run as long as the starting programs "
        f"({len(timings)} timed), and {_hours(at_the_limits)} if each runs to its time limit. "
        "Gains and noisy scores are measured again, which adds to both.\n"
        f"Estimated hours: at least {_hours(max(bounds.values()))}, the longest of: {parts}. This assumes {assumed}."
    )


async def _time_starts(config: SearchConfig, tasks: Sequence[Task]) -> tuple[dict[str, float], int]:
    """The seconds that a few starting programs take, evenly spread over the tasks, and how many can run at once."""
    count = min(len(tasks), _STARTS_TIMED)
    sample = [tasks[(2 * place + 1) * len(tasks) // (2 * count)] for place in range(count)]
    async with Sandbox(config.sandbox) as sandbox:
        free_cores = asyncio.Semaphore(sandbox.workers)
        one_timed = asyncio.Lock()  # a second might wait for a quiet core, and its wait would count as its time

        async def seconds(task: Task) -> tuple[str, float]:
            async with one_timed if task.timed else nullcontext(), free_cores:
                started = time.monotonic()
                await task.evaluate(task.program, sandbox)
                return task.name, time.monotonic() - started

        return dict(await asyncio.gather(*map(seconds, sample))), sandbox.workers


def _missing(config: SearchConfig | TestTimeRL, task: Task, made: Made) -> list[int]:
    """How many attempts each seed's search lacks."""
    return [config.iterations - made.get((task.name, seed), 0) for seed in seed_numbers(config.seeds)]


def reply_tokens(config: MutatorConfig | TestTimeRL) -> int:
    """The length that a reply is assumed to have."""
    return min(config.max_new_tokens, PAPER_REPLY_TOKENS)


def _hours(seconds: float) -> str:
    hours = seconds / 3600
    return f"{hours:,.0f}" if hours >= 10 else f"{hours:.2g}"
