"""One search's programs: chooses parents and what their prompts show, as OpenEvolve's controller does."""

import math
import random
from collections.abc import Iterable, Iterator, Mapping, MutableSet
from dataclasses import replace
from typing import Any

from openevolve.config import DatabaseConfig
from openevolve.database import Program, ProgramDatabase

from eft.config import Search
from eft.records import failure_score
from eft.search.attempt import Attempts, Proposal, drawing_from
from eft.tasks.task import Evaluation, Task

INITIAL_ID = "0"


class _OrderedSet(MutableSet[str]):
    """OpenEvolve samples from sets of ids. With a fixed order, a seed repeats."""

    def __init__(self) -> None:
        self._items: dict[str, None] = {}

    def __contains__(self, item: object) -> bool:
        return item in self._items

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def add(self, value: str) -> None:
        self._items[value] = None

    def discard(self, value: str) -> None:
        self._items.pop(value, None)

    @classmethod
    def _from_iterable(cls, items: Iterable[Any]) -> set[Any]:
        return set(items)


class Population:
    def __init__(self, task: Task, initial: Evaluation, settings: Search, seed: int, attempts: Attempts) -> None:
        self._task, self._settings, self._attempts = task, settings, attempts
        self._random = random.Random(seed)
        self._database = ProgramDatabase(
            DatabaseConfig(
                num_islands=settings.islands,
                migration_interval=settings.migration_interval,
                archive_size=settings.archive_size,
                random_seed=None,
            )
        )
        self._database.islands = [_OrderedSet() for _ in range(settings.islands)]
        self._database.archive = _OrderedSet()
        self._first_ids: dict[str, str] = {}
        self._score_ranges: dict[str, tuple[float, float] | None] = {}  # by code
        self._lowest = math.inf  # of the working programs' scores
        self.failures_rank_last = True
        self._file(Program(id=INITIAL_ID, code=task.program, language=task.language), initial, island=0)

    def propose(self, iteration: int, notes: Mapping[str, str]) -> Proposal:
        database = self._database
        with drawing_from(self._random):
            parent, inspirations = database.sample_from_island(self._island(iteration), self._settings.diverse_programs)
        neighbours = [database.programs[key] for key in database.islands[self._home(parent)]]
        feedback = {**database.get_artifacts(parent.id), **notes}
        origin = self._first_ids[parent.code]  # the database gives its copies random ids
        proposal = self._attempts.propose(iteration, parent, origin, neighbours, inspirations, feedback)
        return replace(proposal, parent_range=self._score_ranges[parent.code])

    def add(self, proposal: Proposal, code: str, changes: str, evaluation: Evaluation) -> None:
        parent, database = proposal.parent, self._database
        home = self._home(parent)
        child = Program(
            id=str(proposal.iteration),
            code=code,
            language=self._task.language,
            parent_id=parent.id,
            generation=parent.generation + 1,
            iteration_found=proposal.iteration,
            metadata={"changes": changes, "parent_metrics": parent.metrics, "island": home},
        )
        self._file(child, evaluation, self._island(proposal.iteration))
        database.increment_island_generation(child.metadata["island"])
        if database.should_migrate():
            with drawing_from(self._random):
                database.migrate_programs()

    def _island(self, iteration: int) -> int:
        return (iteration - 1) % self._settings.islands

    def _home(self, program: Program) -> int:
        return int(program.metadata.get("island", self._database.current_island))

    def _file(self, program: Program, evaluation: Evaluation, island: int) -> None:
        program.metrics = dict(evaluation.metrics)
        self._first_ids.setdefault(program.code, program.id)
        self._score_ranges[program.code] = evaluation.score_range
        if evaluation.error is None:
            self._lowest = min(self._lowest, evaluation.score)
        if self._lowest <= 0 and self.failures_rank_last:
            self._put_failures_last(program)
        with drawing_from(self._random):
            self._database.add(program, iteration=program.iteration_found, target_island=island)
        # A journal of format 1 can hold half an emoji, which OpenEvolve cannot measure.
        feedback = {name: text.encode(errors="replace").decode() for name, text in evaluation.feedback.items()}
        self._database.store_artifacts(program.id, feedback)

    def _put_failures_last(self, newcomer: Program) -> None:
        """A failure's score of 0 is only low enough while every working program scores more."""
        for program in (newcomer, *self._database.programs.values()):
            if "error" in program.metrics:
                program.metrics = {**program.metrics, "combined_score": failure_score(self._lowest)}
