"""Runs a command's searches, every task and seed at once, and writes results.json."""

import asyncio
import logging
from collections.abc import Callable, Collection, Coroutine, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from eft.config import SearchConfig, TestTimeRL
from eft.errors import UserError
from eft.identity import Identity
from eft.llm.mutator import Mutator, Sampling
from eft.models.checkpoints import ModelDescription, hash_in_format_1
from eft.records import Transition
from eft.runs import open_run, read_json, write_json
from eft.sandbox.client import Sandbox
from eft.search.event_loop import run_to_the_end
from eft.search.measurement import measure_start
from eft.search.per_task import describe_chooser, describe_templates
from eft.search.results import ResultsFile, SearchResult
from eft.search.terms import resolve_terms
from eft.tasks.task import Evaluation, Task
from eft.terminal import progress, say, show_table, warn

OpenMutator = Callable[[SearchConfig, Sandbox], AbstractAsyncContextManager[Mutator]]
Start = Callable[[], None]  # ties the folder to the config; call it before writing anything there
Searched = tuple[list[SearchResult], Sampling | None]  # a result per task and seed, and how the replies were drawn


@dataclass(frozen=True)
class SearchPlan:
    """What a command that searches will do, settled before it starts."""

    stage: str
    config: SearchConfig | TestTimeRL
    tasks: Sequence[Task]
    model: ModelDescription | None  # None while a pipeline has yet to train it
    weights: str | None  # the folder or hub id that `model` describes, if any
    unsettled: tuple[str, ...] = ()  # settings that depend on what a pipeline has yet to write
    optional: frozenset[str] = frozenset()  # the tasks that are left out if their starting program is invalid

    @property
    def identity(self) -> Identity:
        inputs: dict[str, Any] = {
            "tasks": {task.name: task.version for task in self.tasks},
            "prompts": {task.name: describe_templates(self.config.search, task) for task in self.tasks},
            "chooser": describe_chooser(self.config.search),
        }
        if self.model:
            inputs["model"] = self.model.weights_hash
        identity = Identity.of(self.stage, self.config, inputs, self._inputs_in_format_1)
        return replace(identity, ignored=identity.ignored + self.unsettled)

    def _inputs_in_format_1(self) -> dict[str, Any]:
        inputs: dict[str, Any] = {"tasks": {task.name: task.version_in_format_1 for task in self.tasks}}
        if self.model:
            inputs["model"] = self.model.weights_hash
            if self.weights and self.model.weights_hash:
                inputs["model"] = hash_in_format_1(self.weights)
        return inputs

    def run(self, work: Callable[[Start], Coroutine[Any, Any, Searched]]) -> ResultsFile:
        """Do the `work`, unless the output folder has it already."""
        assert self.model is not None
        logging.getLogger("openevolve").setLevel(logging.ERROR)
        out = self.config.out
        with open_run(out, self.identity) as run:
            if not run.finished:
                try:
                    found, sampling = run_to_the_end(work(run.start))
                except BaseExceptionGroup as group:
                    raise _first(group) from None
                finally:
                    run.abandon_if_empty()
                model = replace(self.model, answered_by=sampling.answered_by) if sampling else self.model
                searched = {result.task for result in found}
                tasks = {task.name: task.describe() for task in self.tasks if task.name in searched}
                ResultsFile(model, tasks, found, resolve_terms(self.config, self.tasks, sampling)).write(out)
                run.finish()
        return ResultsFile.read(out)


async def search_all(plan: SearchPlan, open_mutator: OpenMutator, start: Start) -> Searched:
    config = plan.config
    assert isinstance(config, SearchConfig)
    sandbox = Sandbox(config.sandbox)
    from eft.search.loop import SearchLoop, run_loops  # OpenEvolve takes as long to import as the sandbox to start

    async with sandbox:
        async with open_mutator(config, sandbox) as mutator:
            initial = await initial_evaluations(config.out, plan.tasks, sandbox, start, plan.optional)
            for name, evaluation in initial.items():
                if evaluation.error is not None:
                    warn(f"Left out {name}, whose starting program is invalid here: {evaluation.error}")
            tasks = [task for task in plan.tasks if initial[task.name].error is None]
            seeds = range(config.seeds)
            loops = [SearchLoop(task, seed, initial[task.name], config, sandbox) for task in tasks for seed in seeds]
            with progress("Searching", len(loops) * config.iterations) as advance:
                improved = 0

                def count(transition: Transition) -> None:
                    nonlocal improved
                    if transition.outcome == "imp":
                        improved += 1
                    advance(note=f"{improved} Imp")

                await run_loops(loops, mutator, config, count)
        with progress("Measuring the results", len(loops)) as advance:

            async def conclude(loop: SearchLoop) -> None:
                # A collection is compared with nothing, so it need not measure a start that nothing has beaten.
                if plan.stage != "collect" or loop.tally.best is not initial[loop.task.name]:
                    await loop.tally.measure_afresh(loop.measurer)
                loop.tally.write_best(loop.journal.path.parent)
                advance()

            await asyncio.gather(*map(conclude, loops))
    return [loop.tally.result() for loop in loops], mutator.sampling


async def initial_evaluations(
    out: Path, tasks: Sequence[Task], sandbox: Sandbox, start: Start, optional: Collection[str] = ()
) -> dict[str, Evaluation]:
    """Measure the starting programs, and keep the result: a noisy score would change a resumed search's prompts."""
    path = out / ".initial.json"
    if path.exists() and any(out.glob("*/seed-*")):
        return {name: Evaluation(**fields) for name, fields in read_json(path).items()}
    in_progress = asyncio.Semaphore(2 * sandbox.workers)  # so that tasks finish one by one, and the bar moves
    with progress("Measuring the starting programs", len(tasks)) as advance:

        async def measure(task: Task) -> Evaluation:
            async with in_progress:
                evaluation = await measure_start(task, sandbox)
            advance()
            return evaluation

        evaluations = await asyncio.gather(*map(measure, tasks))
    require_valid_starts(tasks, evaluations, optional)
    start()
    initial = {task.name: evaluation for task, evaluation in zip(tasks, evaluations, strict=True)}
    write_json(path, {name: vars(evaluation) for name, evaluation in initial.items()})
    return initial


def require_valid_starts(
    tasks: Sequence[Task], evaluations: Sequence[Evaluation], optional: Collection[str] = ()
) -> None:
    """Raise unless every start is valid. Those of `optional` tasks need not be, as long as one task is left."""
    none_is_left = all(evaluation.error is not None for evaluation in evaluations)
    for task, evaluation in zip(tasks, evaluations, strict=True):
        if evaluation.error is not None and (none_is_left or task.name not in optional):
            raise UserError(f"the starting program of {task.name} is invalid: {evaluation.error}")


def show_outcomes(results: ResultsFile) -> None:
    rows = []
    for each in results.results:
        assert each.outcomes is not None
        counts = (each.outcomes.imp, each.outcomes.nc, each.outcomes.reg, each.outcomes.invalid)
        rows.append((each.task, each.seed, f"{each.initial:.6g}", f"{each.best:.6g}", *counts))
    show_table(["task", "seed", "start", "best", "Imp", "NC", "Reg", "invalid"], rows)
    if refused := sum(each.refused for each in results.results):
        say(f"Of the invalid attempts, {refused} are prompts that the model never got to answer.")


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
