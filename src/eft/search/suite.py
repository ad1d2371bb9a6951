"""Runs every task and seed at once, and writes results.json."""

import asyncio
import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any

from eft.config import Searching
from eft.errors import UserError
from eft.records import Transition
from eft.runs import FORMAT, open_run, read_json, write_json
from eft.sandbox.client import Sandbox
from eft.search.budget import Capped
from eft.search.journal import RESULTS
from eft.search.loop import SearchLoop
from eft.search.mutator import Mutator
from eft.tasks.task import Evaluation, Task
from eft.terminal import progress

OpenMutator = Callable[[Searching, Sandbox], AbstractAsyncContextManager[Mutator]]

# Settings that cannot change a result. A restarted server may come back at another address.
_FREE_TO_CHANGE: Any = {
    **dict.fromkeys(("out", "generation_batch", "serve", "token_cap", "dry_run", "task_data", "upstream"), True),
    "endpoint": {"url", "key_env", "concurrency", "timeout", "retries"},
    "sandbox": {"workers"},
}


def run_searches(
    stage: str, config: Searching, tasks: Sequence[Task], model: Mapping[str, Any], open_mutator: OpenMutator
) -> list[dict[str, Any]]:
    """One result per task and seed. `model` describes the mutator, for reports and to guard a resume."""
    logging.getLogger("openevolve").setLevel(logging.ERROR)
    settings = config.model_dump(mode="json", exclude=_FREE_TO_CHANGE)
    inputs = {"tasks": {task.name: task.version for task in tasks}, "model": model.get("weights_hash")}
    with open_run(config.out, stage, settings, inputs) as run:
        if not run.finished:
            try:
                results = asyncio.run(_search_all(config, tasks, open_mutator, run.start))
            except BaseExceptionGroup as group:
                raise _first(group) from None
            finally:
                run.abandon_if_empty()
            described = {task.name: task.describe() for task in tasks}
            write_json(config.out / RESULTS, {"format": FORMAT, "model": model, "tasks": described, "results": results})
            run.finish()
    return list(read_json(config.out / RESULTS)["results"])


async def _search_all(
    config: Searching, tasks: Sequence[Task], open_mutator: OpenMutator, start: Callable[[], None]
) -> list[dict[str, Any]]:
    async with Sandbox(config.sandbox) as sandbox, open_mutator(config, sandbox) as mutator:
        initial = await _initial_evaluations(config, tasks, sandbox, start)
        capped = Capped(mutator, config.token_cap, config.max_new_tokens) if config.token_cap else None
        with progress("Searching", len(tasks) * config.seeds * config.iterations) as advance:
            improved = 0

            def count(transition: Transition) -> None:
                nonlocal improved
                improved += transition.label() == "imp"
                advance(note=f"{improved} Imp")

            loops = [
                SearchLoop(task, seed, initial[task.name], config, capped or mutator, sandbox, count)
                for task in tasks
                for seed in range(config.seeds)
            ]
            if capped:
                capped.charge(reply for loop in loops for reply in loop.paid_replies())
            async with asyncio.TaskGroup() as group:
                searches = [group.create_task(loop.run()) for loop in loops]
    return [search.result() for search in searches]


async def _initial_evaluations(
    config: Searching, tasks: Sequence[Task], sandbox: Sandbox, start: Callable[[], None]
) -> dict[str, Evaluation]:
    """Scored once and kept: a timed task scores differently each time, and the first prompts show the score."""
    path = config.out / ".initial.json"
    if path.exists() and any(config.out.glob("*/seed-*")):
        return {name: Evaluation(**fields) for name, fields in read_json(path).items()}
    evaluations = await asyncio.gather(*(task.evaluate(task.program, sandbox) for task in tasks))
    initial = {task.name: evaluation for task, evaluation in zip(tasks, evaluations, strict=True)}
    for name, evaluation in initial.items():
        if evaluation.error is not None:
            raise UserError(f"the starting program of {name} is invalid: {evaluation.error}")
    start()
    write_json(path, {name: vars(evaluation) for name, evaluation in initial.items()})
    return initial


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
