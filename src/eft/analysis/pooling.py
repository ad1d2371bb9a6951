"""Joins several output folders into one run: more seeds or tasks of one model, or several trainings of one recipe."""

import glob
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, combinations, count
from pathlib import Path

from eft.analysis.evaluations import ReportedRun, load_run
from eft.analysis.fairness import differences, require_same_budget_and_tasks
from eft.errors import UserError
from eft.identity import Identity
from eft.models.checkpoints import ModelDescription
from eft.runs import NOTHING_UPCOMING, Upcoming
from eft.terminal import printable

# These terms list what each of a folder's tasks had, so folders with other tasks may differ in them.
_TERMS_BY_TASK = ("start", "search.mode", "search.templates")


@dataclass(frozen=True)
class Entry:
    """One item of `runs=`: the folders that a report shows under one label."""

    label: str
    folders: list[Path]


def entries(
    runs: Sequence[Sequence[Path]], labels: Sequence[str] | None, upcoming: Upcoming = NOTHING_UPCOMING
) -> list[Entry]:
    """Each item of `runs` lists folders, or patterns with a `*`."""
    groups = [[folder for path in item for folder in _expand(path, upcoming)] for item in runs]
    # Under labels of its own, a run may be shown twice.
    for folders in groups if labels else [list(chain(*groups))]:
        if repeated := [folder for folder, times in Counter(folders).items() if times > 1]:
            raise UserError(f"{repeated[0]} is named twice in runs=")
    if labels is None:
        names = [_shared_name(group) for group in groups]
        labels = _shortest_ends(names if len(set(names)) == len(names) else [group[0] for group in groups])
    if not len(labels) == len(set(labels)) == len(groups):
        raise UserError("labels= needs a different name for each run")
    return [Entry(printable(label), group) for label, group in zip(labels, groups, strict=True)]


def _expand(path: Path, upcoming: Upcoming) -> list[Path]:
    if path.exists() or "*" not in str(path):
        return [path]
    pattern = "*".join(map(glob.escape, str(path.relative_to(path.anchor)).split("*")))
    found = {each for each in Path(path.anchor).glob(pattern) if each.is_dir() and not each.name.startswith(".")}
    found |= {folder for folder in upcoming.folders if folder.match(path.anchor + pattern)}
    if not found:
        raise UserError(f"no folder matches {path}")
    return sorted(found)


def _shared_name(folders: Sequence[Path]) -> Path:
    """What the paths begin with, such as evals/finch for evals/finch-0 and evals/finch-1."""
    if len(folders) == 1:
        return folders[0]
    prefix = os.path.commonprefix([str(folder) for folder in folders])  # noqa: RUF071 (part of a name is wanted)
    return Path(prefix.rstrip("-_. /") or "/")


def _shortest_ends(paths: Sequence[Path]) -> list[str]:
    """The shortest ends of the paths that tell them apart."""
    endings = ([str(Path(*path.parts[-depth:])) for path in paths] for depth in count(1))
    return next(ending for ending in endings if len(set(ending)) == len(paths))


def model_key(model: ModelDescription) -> str | tuple[str, str | None]:
    """What tells one model from another: its weights, or behind an endpoint, its names."""
    return model.weights_hash or (model.name, model.answered_by)


def training_numbers(entry: Entry, models: Sequence[ModelDescription]) -> list[int]:
    """For each of the entry's folders, which training its model came from. The first is 0."""
    for folder, model in zip(entry.folders, models, strict=True):
        if (model.tasks is None) != (models[0].tasks is None):
            raise UserError(
                f"{entry.folders[0]} and {folder} cannot be pooled: eft trained only one of their models "
                f"({models[0].name} and {model.name}), so they are not trainings of one recipe"
            )
    keys = [model_key(model) for model in models]
    return [list(dict.fromkeys(keys)).index(key) for key in keys]


def load_entry(entry: Entry) -> ReportedRun:
    """Read the entry's folders as one run."""
    parts = [load_run(folder, str(folder)) for folder in entry.folders]
    for first, second in combinations(parts, 2):
        _require_poolable(first, second)
    models = [part.model for part in parts]
    numbers = training_numbers(entry, models)
    searches = [
        replace(search, training=number) for part, number in zip(parts, numbers, strict=True) for search in part.results
    ]
    seen: dict[tuple[int, str, int], Path] = {}
    for search in searches:
        earlier = seen.setdefault((search.training, search.task, search.seed), search.folder)
        if earlier != search.folder:
            raise UserError(
                f"{earlier} and {search.folder} are the same seed of one model, which must not count twice; "
                "evaluate other seeds, such as 'seeds=[3,4]'"
            )
    terms = {name: value for part in parts for name, value in part.terms.items()}
    for name in terms.keys() & _TERMS_BY_TASK:
        if len(values := {str(part.terms[name]) for part in parts if name in part.terms}) > 1:
            terms[name] = " or ".join(sorted({choice for value in values for choice in value.split(" or ")}))
    return replace(
        parts[0],
        label=entry.label,
        folders=entry.folders,
        finished=all(part.finished for part in parts),
        terms=terms,
        models=[models[numbers.index(number)] for number in sorted(set(numbers))],
        tasks={name: task for part in parts for name, task in part.tasks.items()},
        results=searches,
    )


def _require_poolable(first: ReportedRun, second: ReportedRun) -> None:
    refusal = f"{first.label} and {second.label} cannot be pooled"
    if first.stage != second.stage:
        raise UserError(f"{refusal}: they come from `eft {first.stage}` and `eft {second.stage}`")
    if first.in_format_1 != second.in_format_1:
        raise UserError(f"{refusal}: one began under eft 0.1, which told models apart in another way")
    require_same_budget_and_tasks(first, second, compared=())
    unequal = differences(first, second, compared=())
    if first.tasks.keys() != second.tasks.keys() and _asked_for(first) == _asked_for(second):
        unequal = [difference for difference in unequal if difference.term not in _TERMS_BY_TASK]
    if unequal:
        raise UserError(f"{refusal}: they ran on unequal terms ({'; '.join(map(str, unequal))})")
    # Some settings are no terms, since they say who searched: a coding agent's command, or how test-time RL learnt.
    judged_elsewhere = ("seeds", "model", "endpoint", "search", "start", *first.terms, *second.terms)
    if changes := Identity(first.stage, second.config, ignored=judged_elsewhere).changed_settings(first.config):
        raise UserError(f"{refusal}: their settings differ ({'; '.join(changes)})")


def _asked_for(run: ReportedRun) -> list[object]:
    """The settings behind `_TERMS_BY_TASK`, before the tasks had their say."""
    return [run.config.get("start"), run.config["search"]["mode"], run.config["search"]["templates"]]
