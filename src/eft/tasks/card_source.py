"""A task folder with a card, as an entry of `tasks=`: its name, what it lacks, and who scores it."""

from dataclasses import dataclass, replace
from pathlib import Path

from eft.config import TaskSources
from eft.sandbox.job import Access
from eft.tasks.card import Card
from eft.tasks.card_task import card_task
from eft.tasks.family import Family, Variant
from eft.tasks.outside_data import SYMBOLIC_REGRESSION, OutsideData, Params, as_hub_cache
from eft.tasks.readiness import machine_lacks
from eft.tasks.task import Task
from eft.tasks.upstream import Upstream


@dataclass(frozen=True)
class CardSource:
    name: str
    card: Card
    frontier_cs: Family  # whose judge scores that benchmark's problems, since their own evaluator needs Docker
    packaged: bool  # False for a folder that the user names, whose needs are the user's to know

    @property
    def data(self) -> tuple[OutsideData, Params] | None:
        """The outside data that we can give it."""
        if self._problem:
            assert self.frontier_cs.data is not None
            return self.frontier_cs.data, {"problem": self._problem}
        if self.card.references.get("dataset") == "nnheui/llm-srbench":
            return SYMBOLIC_REGRESSION, {}
        return None

    def lacks(self, sources: TaskSources, gpu: bool) -> str | None:
        if self._problem:
            family = self.frontier_cs.model_copy(update={"tasks": {self.name: self._variant}})
            return family.lacks(self.name, sources.task_data)
        if self.packaged and (lack := machine_lacks(self.card, sources.python, gpu)):
            return lack
        return self.data[0].lacks(sources.task_data, self.data[1]) if self.data else None

    def task(self, sources: TaskSources) -> Task:
        files = self.data[0].files(sources.task_data, self.data[1]) if self.data else []
        if self._problem:
            task = self.frontier_cs.task(self.name, self._variant, files, Upstream.of_card(self.card))
            return replace(task, domain=self.card.domain)
        access = _through_a_hub_cache(self.data[0], files, sources) if self.data else Access()
        return card_task(self.name, self.card, sources, access, files)

    @property
    def _problem(self) -> str | None:
        """Its number, if it is a FrontierCS problem."""
        parent, _, number = str(self.card.references.get("problem")).rpartition("/")
        return number if parent == "Frontier-CS/algorithmic/problems" and number.isdigit() else None

    @property
    def _variant(self) -> Variant:
        return Variant(params={"problem": self._problem})


def _through_a_hub_cache(data: OutsideData, files: list[Path], sources: TaskSources) -> Access:
    """The evaluator asks the hub's client for its data, so it gets a cache that holds this data and nothing else."""
    cache = as_hub_cache(data, sources.task_data)
    readable = (cache, *(path.resolve() for path in files))
    return Access(readable, {"HF_HUB_CACHE": str(cache), "HF_HUB_OFFLINE": "1"})
