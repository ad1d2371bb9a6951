"""Finished evaluations, and the check that they can be compared."""

import difflib
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from eft.errors import UserError
from eft.runs import read_json, read_manifest
from eft.search.journal import RESULTS, TRANSITIONS
from eft.tasks.task import Evaluation

# What must be equal for two runs to be compared, by the stage that wrote them.
_ATTEMPTS = ("iterations", "max_new_tokens")
_BUDGETS = {"eval": _ATTEMPTS, "collect": _ATTEMPTS, "ttrl": _ATTEMPTS, "policy": ("budget",)}
_CONDITIONS = ("temperature", "top_p", "search", "sandbox", "parents", "rollouts", "puct")
_MAX_DIFF_LINES = 200


@dataclass(frozen=True)
class Evaluated:
    label: str
    folder: Path
    stage: str
    config: Mapping[str, Any]
    model: Mapping[str, Any]
    tasks: Mapping[str, Mapping[str, Any]]
    results: Sequence[dict[str, Any]]

    def searches(self, task: str) -> list[dict[str, Any]]:
        return [result for result in self.results if result["task"] == task]

    def saw(self, task: str) -> bool:
        return task in (*self.model.get("tasks", ()), *self.model.get("held_out_included", ()))

    def best_search(self, task: str) -> Mapping[str, Any]:
        return (max if self.tasks[task]["maximize"] else min)(self.searches(task), key=lambda result: result["best"])

    def lineage(self, task: str) -> list[dict[str, Any]]:
        """The edits that led to the best program of the best seed. Only their lines of the journal are parsed."""
        search = self.best_search(task)
        wanted = set(search.get("lineage", ()))  # a coding agent leaves no journal
        if not wanted:
            return []
        with (self.folder / task / f"seed-{search['seed']}" / TRANSITIONS).open("rb") as file:
            rows = [json.loads(line) for number, line in enumerate(file, 1) if number in wanted]
        return [
            {"attempt": row["iteration"], "value": Evaluation(row["child_metrics"]).value, "diff": _diff(row)}
            for row in rows
        ]


def load(folders: Sequence[Path], labels: Sequence[str] | None) -> list[Evaluated]:
    if labels is not None and not len(labels) == len(set(labels)) == len(folders):
        raise UserError("labels= needs a different name for each run")
    runs = []
    for folder, label in zip(folders, labels or _labels(folders), strict=True):
        if not folder.exists():
            raise UserError(f"{folder} does not exist")
        manifest = read_manifest(folder)
        if manifest is None or manifest["stage"] not in _BUDGETS:
            raise UserError(f"{folder} is not the output of `eft eval`, `eft policy` or `eft ttrl`")
        if not manifest["finished"]:
            raise UserError(f"{folder} is unfinished; run its `eft {manifest['stage']}` command again")
        saved = read_json(folder / RESULTS)
        parts = manifest["stage"], manifest["config"], saved["model"], saved["tasks"], saved["results"]
        runs.append(Evaluated(label, folder, *parts))
    return runs


def comparable_tasks(runs: Sequence[Evaluated]) -> tuple[list[str], list[str]]:
    """The tasks that all runs have, and notes on how else the runs differ. Unequal terms are refused."""
    base, *others = runs
    tasks = [task for task in base.tasks if all(task in run.tasks for run in others)]
    if not tasks:
        raise UserError("the runs have no task in common")
    notes = []
    for run in others:
        pair = f"{base.label} and {run.label}"
        if _BUDGETS[run.stage] != _BUDGETS[base.stage]:
            raise UserError(f"{pair} come from `eft {base.stage}` and `eft {run.stage}`, whose budgets differ in kind")
        for key in _BUDGETS[base.stage]:
            if run.config[key] != base.config[key]:
                raise UserError(f"{pair} had unequal budgets: {key}={base.config[key]} and {run.config[key]}")
        for task in tasks:
            if run.tasks[task]["version"] != base.tasks[task]["version"]:
                raise UserError(f"{pair} ran different versions of {task}; evaluate both on the same one")
        if differing := [key for key in _CONDITIONS if run.config.get(key) != base.config.get(key)]:
            notes.append(f"{pair} differ in {', '.join(differing)} as well as in the model.")
    if left_out := sorted({task for run in runs for task in run.tasks} - set(tasks)):
        notes.append(f"Left out, since not every run has them: {', '.join(left_out)}.")
    return tasks, notes


def fill_in_failures(runs: Sequence[Evaluated], tasks: Sequence[str]) -> list[str]:
    """A policy that failed has no score. Leaving it out would flatter its run, so it counts as the task's worst."""
    warnings = []
    for task in tasks:
        searches = [(run, search) for run in runs for search in run.searches(task)]
        values = [search.get(key) for _, search in searches for key in ("best", "initial", "random")]
        for run, search in searches:
            if search["best"] is None:
                search["best"] = min(value for value in values if value is not None)
                warnings.append(
                    f"{run.label} has no score on {task}, seed {search['seed']}; it counts as the worst there."
                )
    return warnings


def share_noisy_starts(runs: Sequence[Evaluated], tasks: Sequence[str]) -> None:
    """Give one value to all the searches that did not beat a noisy start, since they ended with one program."""
    for task in tasks:
        searches = [search for run in runs for search in run.searches(task)]
        unimproved = [search for search in searches if search["best"] == search["initial"]]
        for search in unimproved:
            search["best"] = searches[0]["initial"]


def _labels(folders: Sequence[Path]) -> list[str]:
    """The shortest ends of the paths that tell them apart."""
    if repeated := [folder for folder, times in Counter(folders).items() if times > 1]:
        raise UserError(f"{repeated[0]} is named twice in runs=")
    endings = ([str(Path(*folder.parts[-depth:])) for folder in folders] for depth in count(1))
    return next(labels for labels in endings if len(set(labels)) == len(folders))


def _diff(row: Mapping[str, Any]) -> list[str]:
    parent, child = row["parent_code"].split("\n"), row["child_code"].split("\n")
    lines = list(difflib.unified_diff(parent, child, lineterm="", n=2))[2:]
    hidden = len(lines) - _MAX_DIFF_LINES
    return lines[:_MAX_DIFF_LINES] + ([f"… and {hidden} more lines"] if hidden > 0 else [])
