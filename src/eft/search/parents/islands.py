"""OpenEvolve's choice of parents: islands of MAP-Elites with migration, used as its own controller uses them."""

import random
from collections.abc import Iterable, Iterator, MutableSet
from typing import Any

from openevolve.config import DatabaseConfig
from openevolve.database import Program, ProgramDatabase

from eft.config import SearchSettings
from eft.search.attempt import drawing_from
from eft.search.parents import Choice
from eft.search.stored_programs import sharing_code


class _OrderedSet(MutableSet[str]):
    """A set that keeps its order. OpenEvolve samples from sets of ids, and with these a seed repeats."""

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


class Chooser:
    def __init__(self, start: Program, settings: SearchSettings, seed: int) -> None:
        self._settings = settings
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
        with drawing_from(self._random):
            self._database.add(start, iteration=0, target_island=0)

    def choose(self, iteration: int) -> Choice:
        database = self._database
        with drawing_from(self._random):
            parent, inspirations = database.sample_from_island(self._island(iteration), self._settings.diverse_programs)
        neighbours = [database.programs[key] for key in database.islands[self._home(parent)]]
        return Choice(parent, neighbours, inspirations)

    def add(self, parent: Program, child: Program | None) -> None:
        if child is None or child.code == parent.code:
            return
        database = self._database
        child.metadata["island"] = self._home(parent)
        with drawing_from(self._random):
            database.add(child, iteration=child.iteration_found, target_island=self._island(child.iteration_found))
            database.increment_island_generation(child.metadata["island"])
            if database.should_migrate():
                self._migrate()
        # OpenEvolve keys a cache by whole programs, and needs again only those that it measures diversity against.
        cache = database._code_shape_cache
        database._code_shape_cache = {code: cache[code] for code in database.diversity_reference_set if code in cache}

    def _migrate(self) -> None:
        """A migrant is a copy, which need not hold its code in memory if the original does not."""
        programs = self._database.programs
        before = dict(programs)
        self._database.migrate_programs()
        for key in programs.keys() - before.keys():
            programs[key] = sharing_code(programs[key], before[programs[key].parent_id])

    def _island(self, iteration: int) -> int:
        """The island whose turn it is."""
        return (iteration - 1) % self._settings.islands

    def _home(self, program: Program) -> int:
        return int(program.metadata.get("island", self._database.current_island))
