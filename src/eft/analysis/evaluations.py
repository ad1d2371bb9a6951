"""Reads finished evaluations for a report."""

import difflib
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from eft.errors import UserError
from eft.models.checkpoints import ModelDescription
from eft.runs import read_manifest
from eft.search.journal import TRANSITIONS
from eft.search.results import SEARCHING_STAGES, ResultsFile, SearchResult
from eft.search.terms import Terms, read_terms
from eft.tasks.task import Evaluation, TaskDescription
from eft.terminal import printable

_MAX_DIFF_LINES = 200


@dataclass(frozen=True)
class LineageStep:
    """One of the edits that led to a best program."""

    attempt: int
    value: float | None
    diff: list[str]


@dataclass(frozen=True)
class FinishedRun:
    """The output folder of one command that searched."""

    label: str
    folder: Path
    stage: str
    in_format_1: bool
    config: Mapping[str, Any]
    terms: Terms
    model: ModelDescription
    tasks: Mapping[str, TaskDescription]
    results: Sequence[SearchResult]

    def searches(self, task: str) -> list[SearchResult]:
        return [result for result in self.results if result.task == task]

    def values(self, task: str) -> list[float]:
        """Each seed's best value."""
        return [search.best for search in self.searches(task) if search.best is not None]

    def saw(self, task: str) -> bool:
        """Whether the model was trained on the task."""
        return task in (*(self.model.tasks or ()), *self.model.held_out_included)

    def best_search(self, task: str) -> SearchResult:
        best_of = max if self.tasks[task].maximize else min
        return best_of(self.searches(task), key=lambda result: result.best or 0.0)

    def lineage(self, task: str) -> list[LineageStep]:
        """The edits that led to the best program of the best seed. Only their lines of the journal are parsed."""
        search = self.best_search(task)
        wanted = set(search.lineage)
        if not wanted:  # also for a coding agent, which leaves no journal
            return []
        with (self.folder / task / f"seed-{search.seed}" / TRANSITIONS).open("rb") as file:
            rows = [json.loads(line) for number, line in enumerate(file, 1) if number in wanted]
        return [LineageStep(row["iteration"], Evaluation(row["child_metrics"]).value, _diff(row)) for row in rows]


def choose_labels(folders: Sequence[Path], labels: Sequence[str] | None) -> list[str]:
    """The user's labels, or else the shortest ends of the paths that tell them apart."""
    if labels is None:
        if repeated := [folder for folder, times in Counter(folders).items() if times > 1]:
            raise UserError(f"{repeated[0]} is named twice in runs=")
        endings = ([str(Path(*folder.parts[-depth:])) for folder in folders] for depth in count(1))
        labels = next(ending for ending in endings if len(set(ending)) == len(folders))
    if not len(labels) == len(set(labels)) == len(folders):
        raise UserError("labels= needs a different name for each run")
    return [printable(label) for label in labels]


def load_run(folder: Path, label: str) -> FinishedRun:
    if not folder.exists():
        raise UserError(f"{folder} does not exist")
    manifest = read_manifest(folder)
    if manifest is None or manifest["stage"] not in SEARCHING_STAGES:
        raise UserError(f"{folder} is not the output of `eft eval`, `eft policy` or `eft ttrl`")
    if not manifest["finished"]:
        raise UserError(f"{folder} is unfinished; run its `eft {manifest['stage']}` command again")
    saved = ResultsFile.read(folder)
    return FinishedRun(
        label=label,
        folder=folder,
        stage=manifest["stage"],
        in_format_1=manifest["format"] == 1,
        config=manifest["config"],
        terms=read_terms(folder),
        model=saved.model,
        tasks=saved.tasks,
        results=saved.results,
    )


def _diff(row: Mapping[str, Any]) -> list[str]:
    parent = row["parent_code"].split("\n")
    child = row["child_code"].split("\n")
    lines = list(difflib.unified_diff(parent, child, lineterm="", n=2))[2:]
    if len(lines) > _MAX_DIFF_LINES:
        return [*lines[:_MAX_DIFF_LINES], f"… and {len(lines) - _MAX_DIFF_LINES} more lines"]
    return lines
