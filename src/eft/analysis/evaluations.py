"""Reads the output folders of searches for a report."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from eft.errors import UserError
from eft.migration import recorded_settings
from eft.models.checkpoints import ModelDescription
from eft.runs import read_manifest
from eft.search.journal import search_folder
from eft.search.progress import read_results
from eft.search.results import SEARCHING_STAGES, SearchResult
from eft.search.terms import Terms, read_terms
from eft.tasks.task import TaskDescription


@dataclass(frozen=True, kw_only=True)
class StoredSearch(SearchResult):
    """A search's result, and where it came from."""

    folder: Path  # of its journal and its best program
    training: int = 0  # which of a run's trainings searched


@dataclass(frozen=True)
class ReportedRun:
    """What a report shows under one label: an output folder, or several that are pooled."""

    label: str
    folders: Sequence[Path]
    stage: str
    finished: bool
    in_format_1: bool
    config: Mapping[str, Any]
    terms: Terms
    models: Sequence[ModelDescription]  # one for each training
    tasks: Mapping[str, TaskDescription]
    results: Sequence[StoredSearch]

    @property
    def model(self) -> ModelDescription:
        return self.models[0]

    @property
    def held_out_included(self) -> set[str]:
        return {task for model in self.models for task in model.held_out_included}

    def has(self, task: str) -> bool:
        """Whether each of the run's trainings searched the task."""
        return len({search.training for search in self.searches(task)}) == len(self.models)

    def searches(self, task: str) -> list[StoredSearch]:
        return [result for result in self.results if result.task == task]

    def values(self, task: str) -> list[float]:
        """Each search's best value."""
        return [search.best for search in self.searches(task) if search.best is not None]

    def saw(self, task: str) -> bool:
        """Whether the model was trained on the task."""
        return task in self.held_out_included or any(task in (model.tasks or ()) for model in self.models)

    def best_search(self, task: str) -> StoredSearch:
        """Of equals, the first. A policy that failed comes last."""
        sign = 1 if self.tasks[task].maximize else -1
        return max(self.searches(task), key=lambda search: (search.error is None, sign * (search.best or 0.0)))

    def name_of(self, search: StoredSearch) -> str:
        """What tells a search from the run's others on its task."""
        if len(self.models) > 1:
            return f"training {search.training + 1}, seed {search.seed}"
        return f"seed {search.seed}"


def load_run(folder: Path, label: str) -> ReportedRun:
    if not folder.exists():
        raise UserError(f"{folder} does not exist")
    manifest = read_manifest(folder)
    if manifest is None or manifest["stage"] not in SEARCHING_STAGES:
        raise UserError(f"{folder} is not the output of `eft eval`, `eft policy` or `eft ttrl`")
    finished = manifest["finished"]
    if manifest["stage"] == "policy" and not finished:
        raise UserError(
            f"{folder} is unfinished, and policies get their scores only at the end; see `eft show run={folder}`"
        )
    saved = read_results(folder)
    terms = read_terms(folder) if finished else saved.terms or {}
    if "search.choose" in terms and "search.turns" not in terms:  # it ran before there were conversations
        terms = terms | {"search.turns": 1}
    return ReportedRun(
        label=label,
        folders=[folder],
        stage=manifest["stage"],
        finished=finished,
        in_format_1=manifest["format"] == 1,
        config=recorded_settings(manifest),
        terms=terms,
        models=[saved.model],
        tasks=saved.tasks,
        results=[
            StoredSearch(**vars(each), folder=search_folder(folder, each.task, each.seed)) for each in saved.results
        ],
    )
