"""Runs a command's searches, every task and seed at once, and writes results.json."""

import logging
from collections.abc import Callable, Coroutine, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from eft.config import SearchConfig, TestTimeRL
from eft.identity import Identity
from eft.llm.mutator import Mutator, Sampling
from eft.models.checkpoints import ModelDescription, hash_in_format_1
from eft.runs import is_finished, open_run
from eft.sandbox.client import Sandbox
from eft.search.event_loop import run_to_the_end
from eft.search.growth import GROWING_STAGES, refuse_to_leave_work_out
from eft.search.per_task import describe_chooser, describe_templates
from eft.search.progress import OUTLINE
from eft.search.results import ResultsFile, SearchResult
from eft.search.starts import Starts
from eft.search.terms import resolve_terms
from eft.tasks.task import Evaluation, Task
from eft.terminal import say, show_table, warn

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
        return replace(identity, ignored=identity.ignored + self.unsettled, grows=self.stage in GROWING_STAGES)

    def is_finished(self) -> bool:
        """Whether the output folder holds all of this work. It is refused if it holds any other."""
        if is_finished(self.config.out, self.identity):
            return True
        self._refuse_to_shrink()
        return False

    def _refuse_to_shrink(self) -> None:
        if self.stage in GROWING_STAGES:
            assert isinstance(self.config, SearchConfig)
            refuse_to_leave_work_out(self.config, self.tasks)

    def write_outline(self, tasks: Sequence[Task]) -> None:
        """Say who searches what, for those who watch the run."""
        assert self.model is not None
        described = {task.name: task.describe() for task in tasks}
        terms = resolve_terms(self.config, self.tasks, None)
        ResultsFile(self.model, described, [], terms).write(self.config.out, OUTLINE)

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

            def start() -> None:
                self.write_outline(self.tasks)
                run.start()

            if not run.finished:
                self._refuse_to_shrink()
                try:
                    found, sampling = run_to_the_end(work(start))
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
    from eft.search.task_search import search_tasks  # OpenEvolve takes as long to import as the sandbox to start

    async with sandbox, open_mutator(config, sandbox) as mutator:
        starts = Starts(config.out, plan.tasks, sandbox, plan.optional)
        left_out = await starts.check()
        start()
        for name, error in left_out.items():
            warn(f"Left out {name}, whose starting program is invalid here: {error}")
        tasks = [task for task in plan.tasks if task.name not in left_out]
        plan.write_outline(tasks)
        results = await search_tasks(plan.identity, config, tasks, starts, mutator, sandbox)
    return results, mutator.sampling


async def initial_evaluations(
    out: Path, tasks: Sequence[Task], sandbox: Sandbox, start: Start
) -> dict[str, Evaluation]:
    """Measure every starting program in full, before any search begins."""
    starts = Starts(out, tasks, sandbox)
    await starts.check()
    start()
    return {task.name: await starts.measure(task) for task in tasks}


def show_outcomes(results: ResultsFile) -> None:
    rows = []
    for each in results.results:
        assert each.outcomes is not None
        counts = (each.outcomes.imp, each.outcomes.nc, each.outcomes.reg, each.outcomes.invalid)
        rows.append((each.task, each.seed, f"{each.initial:.6g}", f"{each.best:.6g}", *counts))
    show_table(["task", "seed", "start", "best", "Imp", "NC", "Reg", "invalid"], rows)
    if refused := sum(each.refused for each in results.results):
        say(f"Of the invalid attempts, {refused} are prompts that the model never got to answer.")
