"""Runs every task and seed at once, and writes results.json."""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any

from eft.config import Searching, TestTimeRL
from eft.errors import UserError
from eft.llm.mutator import Mutator
from eft.records import Transition
from eft.runs import FORMAT, open_run, read_json, write_json
from eft.sandbox.client import Sandbox
from eft.search.journal import RESULTS
from eft.search.measurement import measure_start
from eft.tasks.task import Evaluation, Task
from eft.terminal import progress

OpenMutator = Callable[[Searching, Sandbox], AbstractAsyncContextManager[Mutator]]
Results = list[dict[str, Any]]
Start = Callable[[], None]  # ties the folder to the config; call it before writing anything there

# Settings that cannot change a result. A restarted server may come back at another address.
_FREE_TO_CHANGE: Any = {
    **dict.fromkeys(("out", "generation_batch", "serve", "token_cap", "dry_run", "task_data", "upstream"), True),
    **dict.fromkeys(("agent_timeout", "agents_at_once", "micro_batch_tokens", "recompute", "vllm_memory"), True),
    "endpoint": {"url", "key_env", "concurrency", "timeout", "retries"},
    "sandbox": {"workers"},
}


def with_results(
    stage: str,
    config: Searching | TestTimeRL,
    tasks: Sequence[Task],
    model: Mapping[str, Any],
    work: Callable[[Start], Coroutine[Any, Any, Results]],
) -> Results:
    """Do the `work` unless `config.out` has it already. `model` is described for reports, and guards a resume."""
    logging.getLogger("openevolve").setLevel(logging.ERROR)
    settings = config.model_dump(mode="json", exclude=_FREE_TO_CHANGE)
    inputs = {"tasks": {task.name: task.version for task in tasks}, "model": model.get("weights_hash")}
    with open_run(config.out, stage, settings, inputs) as run:
        if not run.finished:
            try:
                results = asyncio.run(work(run.start))
            except BaseExceptionGroup as group:
                raise _first(group) from None
            finally:
                run.abandon_if_empty()
            described = {task.name: task.describe() for task in tasks}
            write_json(config.out / RESULTS, {"format": FORMAT, "model": model, "tasks": described, "results": results})
            run.finish()
    return list(read_json(config.out / RESULTS)["results"])


async def search_all(config: Searching, tasks: Sequence[Task], open_mutator: OpenMutator, start: Start) -> Results:
    """One result per task and seed."""
    sandbox = Sandbox(config.sandbox)
    from eft.search.loop import SearchLoop, run_loops  # OpenEvolve takes as long to import as the sandbox to start

    async with sandbox, open_mutator(config, sandbox) as mutator:
        initial = await initial_evaluations(config.out, tasks, sandbox, start)
        seeds = range(config.seeds)
        loops = [SearchLoop(task, seed, initial[task.name], config, sandbox) for task in tasks for seed in seeds]
        with progress("Searching", len(loops) * config.iterations) as advance:
            improved = 0

            def count(transition: Transition) -> None:
                nonlocal improved
                improved += transition.outcome == "imp"
                advance(note=f"{improved} Imp")

            await run_loops(loops, mutator, config, count)
        with progress("Measuring the results", len(loops)) as advance:

            async def conclude(loop: SearchLoop) -> None:
                await loop.tally.measure_afresh(loop.measurer)
                advance()

            await asyncio.gather(*map(conclude, loops))
    for loop in loops:
        loop.tally.write_best(loop.journal.path.parent)
    return [loop.tally.result() for loop in loops]


async def initial_evaluations(
    out: Path, tasks: Sequence[Task], sandbox: Sandbox, start: Start
) -> dict[str, Evaluation]:
    """Measure the starting programs, and keep the result: a noisy score would change a resumed search's prompts."""
    path = out / ".initial.json"
    if path.exists() and any(out.glob("*/seed-*")):
        return {name: Evaluation(**fields) for name, fields in read_json(path).items()}
    evaluations = await asyncio.gather(*(measure_start(task, sandbox) for task in tasks))
    initial = {task.name: evaluation for task, evaluation in zip(tasks, evaluations, strict=True)}
    for name, evaluation in initial.items():
        if evaluation.error is not None:
            raise UserError(f"the starting program of {name} is invalid: {evaluation.error}")
    start()
    write_json(path, {name: vars(evaluation) for name, evaluation in initial.items()})
    return initial


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
