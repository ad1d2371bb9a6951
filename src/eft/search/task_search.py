"""The searches of `eft eval` and `eft collect`: each one that is missing is run, watched and concluded."""

import asyncio
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

from eft.config import SearchConfig
from eft.identity import Identity
from eft.llm.mutator import Mutator
from eft.records import Transition
from eft.sandbox.client import Sandbox
from eft.search.attempt import Proposal
from eft.search.journal import search_folder
from eft.search.loop import SearchLoop, run_loops, starts_together
from eft.search.progress import SearchState, read_state, save_state
from eft.search.results import SearchResult
from eft.search.starts import Starts
from eft.search.status import TaskStatus, as_metrics, describe, task_statuses
from eft.search.stored_programs import ProgramStore
from eft.tasks.task import Task
from eft.terminal import progress
from eft.tracking import logging_to_wandb, use_wandb


class TaskSearch(SearchLoop):
    """A search whose result is its best program."""

    is_compared = True  # with other runs, so that even an unbeaten start is measured afresh

    def commit(self, proposal: Proposal, transition: Transition) -> None:
        super().commit(proposal, transition)
        if proposal.iteration > self.journal.replayed:
            self.tally.write_best(self.folder)

    async def conclude(self) -> None:
        if self.is_compared or self.tally.has_improved:
            await self.tally.measure_afresh(self.measurer)
        self.tally.write_best(self.folder)
        self.state = save_state(self.folder, self.tally, concluded=True)


async def search_tasks(
    identity: Identity, config: SearchConfig, tasks: Sequence[Task], starts: Starts, mutator: Mutator, sandbox: Sandbox
) -> list[SearchResult]:
    """A result for each task and seed. A search that an earlier command concluded is not even replayed."""
    finished: list[SearchState] = []
    loops: list[TaskSearch] = []
    described = {task.name: task.describe() for task in tasks}
    seeds = config.seed_numbers

    def states() -> list[SearchState]:
        return [*finished, *(loop.state for loop in loops if loop.state)]

    def statuses() -> list[TaskStatus]:
        return task_statuses(described, states(), len(seeds), config.iterations)

    async def open_searches(task: Task) -> list[TaskSearch]:
        """The task's searches that have work left."""
        initial = await starts.measure(task)
        opened = []
        for seed in seeds:
            state = read_state(search_folder(config.out, task.name, seed))
            if state and state.concluded and state.result.attempts == config.iterations:
                finished.append(state)
            else:
                opened.append(TaskSearch(task, seed, initial, config, sandbox, store))
                opened[-1].is_compared = identity.stage != "collect"
        loops.extend(opened)
        return opened

    # A new task joins in once its start is measured, so that the model need not wait for the slowest.
    together = starts_together(mutator)
    at_once = [task for task in tasks if together or task.name in starts.begun]
    joining = [partial(open_searches, task) for task in tasks if not (together or task.name in starts.begun)]
    with ExitStack() as stack:
        store = stack.enter_context(ProgramStore(config.out))
        with progress("Measuring the starting programs", len(at_once)) as advance:
            for measured in asyncio.as_completed([starts.measure(task) for task in at_once]):
                await measured
                advance()
        for task in at_once:
            await open_searches(task)
        if use_wandb(config.wandb):
            stack.enter_context(logging_to_wandb(config.out, identity, "attempts", lambda: as_metrics(statuses())))
        total = len(tasks) * len(seeds) * config.iterations
        bar = progress("Searching", total, len(finished) * config.iterations, lambda: describe(statuses()))
        advance = stack.enter_context(bar)
        await run_loops(loops, mutator, config, lambda _: advance(), finished, joining)
    results = {(state.result.task, state.result.seed): state.result for state in states()}
    return [results[task.name, seed] for task in tasks for seed in seeds]
