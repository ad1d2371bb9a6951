"""One search's programs: chooses parents and writes prompts, as OpenEvolve's controller does."""

import random
from collections.abc import Iterable, Iterator, MutableSet
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from openevolve.config import DatabaseConfig, PromptConfig
from openevolve.database import Program, ProgramDatabase
from openevolve.prompt.sampler import PromptSampler

from eft.config import Search
from eft.tasks.task import Evaluation, Task

_TEMPLATES = {"openevolve": None, "short": str(Path(__file__).parent / "templates" / "short")}
INITIAL_ID = "0"


@dataclass(frozen=True)
class Proposal:
    """A prompt, and what it takes to file the child that answers it."""

    iteration: int
    island: int
    parent: Program
    rewrite: bool
    system: str
    user: str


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


@contextmanager
def _drawing_from(stream: random.Random) -> Iterator[None]:
    """OpenEvolve draws from the global generator, which concurrent searches would share."""
    outside = random.getstate()
    random.setstate(stream.getstate())
    try:
        yield
    finally:
        stream.setstate(random.getstate())
        random.setstate(outside)


class Population:
    def __init__(self, task: Task, initial: Evaluation, settings: Search, seed: int) -> None:
        self._task, self._settings, self._seed = task, settings, seed
        self._random = random.Random(seed)
        self._prompts = PromptSampler(
            PromptConfig(
                system_message=task.statement,
                template_dir=_TEMPLATES[settings.templates],
                num_top_programs=settings.top_programs,
                num_diverse_programs=settings.diverse_programs,
            )
        )
        self._database = ProgramDatabase(
            DatabaseConfig(
                num_islands=settings.islands, migration_interval=settings.migration_interval, random_seed=None
            )
        )
        self._database.islands = [_OrderedSet() for _ in range(settings.islands)]
        self._database.archive = _OrderedSet()
        self._first_ids: dict[str, str] = {}
        self._file(Program(id=INITIAL_ID, code=task.program, language=task.language), initial, island=0)

    def propose(self, iteration: int) -> Proposal:
        database, settings = self._database, self._settings
        island = (iteration - 1) % settings.islands
        with _drawing_from(self._random):
            parent, inspirations = database.sample_from_island(island, settings.diverse_programs)
        neighbours = [database.programs[key] for key in database.islands[self._home(parent)]]
        neighbours.sort(key=lambda program: program.metrics["combined_score"], reverse=True)
        shown = [program.to_dict() for program in neighbours[: settings.top_programs + settings.diverse_programs]]
        rewrite = settings.mode == "rewrite" or (settings.mode == "mixed" and iteration % 2 == 0)
        with _drawing_from(random.Random(f"{self._seed}:{iteration}")):
            prompt = self._prompts.build_prompt(
                current_program=parent.code,
                parent_program=parent.code,
                program_metrics=parent.metrics,
                previous_programs=shown[: settings.top_programs],
                top_programs=shown,
                inspirations=[program.to_dict() for program in inspirations],
                language=self._task.language,
                evolution_round=iteration,
                diff_based_evolution=not rewrite,
                program_artifacts=database.get_artifacts(parent.id),
                feature_dimensions=database.config.feature_dimensions,
            )
        return Proposal(iteration, island, parent, rewrite, prompt["system"], prompt["user"])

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
        self._file(child, evaluation, proposal.island)
        database.increment_island_generation(child.metadata["island"])
        if database.should_migrate():
            with _drawing_from(self._random):
                database.migrate_programs()

    def origin(self, program: Program) -> str:
        """The attempt that first gave this code. The database gives its copies random ids."""
        return self._first_ids[program.code]

    def _home(self, program: Program) -> int:
        return int(program.metadata.get("island", self._database.current_island))

    def _file(self, program: Program, evaluation: Evaluation, island: int) -> None:
        program.metrics = dict(evaluation.metrics)
        self._first_ids.setdefault(program.code, program.id)
        with _drawing_from(self._random):
            self._database.add(program, iteration=program.iteration_found, target_island=island)
        self._database.store_artifacts(program.id, dict(evaluation.feedback))
