"""Works out the report's numbers. The first run is the base that the others are measured against."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from scipy.stats import trim_mean

from eft.analysis import intervals
from eft.analysis.evaluations import FinishedRun
from eft.analysis.fairness import Difference, common_tasks, differences, tie_margin, with_settled_values
from eft.analysis.intervals import Estimate, Floats, Seeds
from eft.analysis.leaderboard import allocation, leaderboard
from eft.analysis.report_data import Comparison, Report, RunOnTask, RunSummary, TaskRow
from eft.edits import EDITS
from eft.search.results import AttemptCounts

_NOT_IN_MEAN_GAIN = ("ahc058",)  # as in the paper: its base often scores 0
_SIGNIFICANCE = 1 - intervals.LEVEL
interquartile_mean = partial(trim_mean, proportiontocut=0.25)


def compare(
    runs: Sequence[FinishedRun], compared: Sequence[str], scaling: dict[str, int]
) -> tuple[Report, list[FinishedRun]]:
    """The report, and the runs with the values that it shows. `compared` names the terms that may differ."""
    tasks = common_tasks(runs, compared)
    runs, warnings = with_settled_values(runs, tasks)
    base, *others = runs
    rows = {}
    for task in tasks:
        margin, warning = tie_margin(runs, task)
        rows[task] = _task_row(task, runs, _papers_figures(task, runs), margin)
        if warning:
            warnings.append(warning)
    report = Report(
        runs=[_summary(run) for run in runs],
        tasks=rows,
        comparisons=[
            overall(rows, base.label, run.label, len(others), differences(base, run, compared)) for run in others
        ],
        warnings=warnings + _warnings(runs, tasks),
        notes=_notes(runs, tasks),
        scaling=scaling,
    )
    if base.stage != "policy":
        return replace(report, attempts=base.config["iterations"]), runs
    spending = {run.label: allocation(run) for run in runs}
    ranking = leaderboard(runs, tasks)
    return replace(report, episodes=base.config["budget"], leaderboard=ranking, allocation=spending), runs


@cache
def _published() -> Any:
    return yaml.safe_load(Path(__file__).with_name("published.yaml").read_bytes())


def _papers_figures(task: str, runs: Sequence[FinishedRun]) -> dict[str, float]:
    """The paper's best value for each of its models. Empty unless every run had the paper's start and budget."""
    published = _published()
    for run in runs:
        same_budget = all(run.config.get(key) == value for key, value in published["budget"].items())
        if run.stage == "ttrl" or not same_budget or run.tasks[task].start != "paper":
            return {}
    return dict(zip(published["models"], published["tasks"].get(task, []), strict=False))


def _warnings(runs: Sequence[FinishedRun], tasks: Sequence[str]) -> list[str]:
    warnings = []
    for run in runs:
        if seen := sorted({*filter(run.saw, tasks), *run.model.held_out_included}):
            warnings.append(f"{run.label} was trained on {', '.join(seen)}, so its results there are not held out.")
        refused = {task: sum(search.refused for search in run.searches(task)) for task in tasks}
        if counts := [f"{count} on {task}" for task, count in refused.items() if count]:
            warnings.append(f"Prompts that {run.label} never got to answer count as invalid: {', '.join(counts)}.")
        if cut := sum(search.out_of_context for task in tasks for search in run.searches(task)):
            warnings.append(f"The context cut off {cut} replies of {run.label} early, and they count as invalid.")
    if foreign := [task for task in tasks if runs[0].tasks[task].third_party]:
        warnings.append(f"A third party's evaluator scored {', '.join(foreign)}; we did not verify those values.")
    return warnings


def _notes(runs: Sequence[FinishedRun], tasks: Sequence[str]) -> list[str]:
    notes = []
    if left_out := sorted({task for run in runs for task in run.tasks} - set(tasks)):
        notes.append(f"Left out, since not every run has them: {', '.join(left_out)}.")
    if unknown := [run.label for run in runs if run.config["endpoint"]["model"] and run.model.tasks is None]:
        notes.append(f"What {', '.join(unknown)} was trained on is not known, since it came from an endpoint.")
    return notes


def overall(
    tasks: Mapping[str, TaskRow], base: str, other: str, comparisons: int = 1, differing: Sequence[Difference] = ()
) -> Comparison:
    """How `other` does against `base` over all tasks. The p-value is corrected for the number of `comparisons`."""

    def seeds(label: str, names: Sequence[str]) -> list[Seeds]:
        """Each task's best values, negated where lower is better."""
        return [[tasks[name].sign * value for value in tasks[name].runs[label].values] for name in names]

    def gain_over(
        names: Sequence[str], gain: Callable[[Floats, Floats], Floats], average: Callable[..., Floats]
    ) -> Estimate:
        return intervals.over_tasks(seeds(base, names), seeds(other, names), gain, average)

    # A relative gain means nothing where the base is, or may be, 0.
    relative = [
        name
        for name, task in tasks.items()
        if name not in _NOT_IN_MEAN_GAIN and abs(np.sign(task.runs[base].values).mean()) == 1
    ]
    rooms = {name: room for name, task in tasks.items() if (room := _room_to_improve(task)) > 0}
    scale = np.array(list(rooms.values()))
    normalised = gain_over(list(rooms), lambda old, new: (new - old) / scale, interquartile_mean) if rooms else None

    base_seeds = seeds(base, list(tasks))
    other_seeds = seeds(other, list(tasks))
    margins = [math.inf if task.tie_margin is None else task.tie_margin for task in tasks.values()]
    chance = intervals.probability_of_improvement(base_seeds, other_seeds, margins)
    p_value = None
    if all(difference.intended for difference in differing):
        p_value = min(intervals.p_value(base_seeds, other_seeds, margins) * comparisons, 1.0)
    verdict = _verdict(base, other, chance, p_value, differing)
    if p_value is not None and min(map(len, base_seeds + other_seeds)) < 2:
        verdict += " With a single seed, the gains have no interval."
    return Comparison(
        base=base,
        other=other,
        mean_gain=gain_over(relative, relative_gain, np.mean) if relative else None,
        median_gain=gain_over(relative, relative_gain, np.median) if relative else None,
        normalised_gain=normalised,
        probability_of_improvement=chance,
        gains={name: gain_over([name], relative_gain, np.mean) for name in relative},
        without_relative_gain=[name for name in tasks if name not in relative],
        differences=list(differing),
        p_value=p_value,
        distinguishable=None if p_value is None else p_value < _SIGNIFICANCE,
        verdict=verdict,
    )


def relative_gain(base: Floats, other: Floats) -> Floats:
    return (other - base) / np.abs(base)


def _room_to_improve(task: TaskRow) -> float:
    """The way from the starting program to the best known value, or where there is none, to the best in the report."""
    seen = [task.sign * value for run in task.runs.values() for value in run.values]
    best = max(seen) if task.best_known is None else task.sign * task.best_known
    return best - task.sign * task.initial


def _verdict(base: str, other: str, chance: Estimate, p_value: float | None, differing: Sequence[Difference]) -> str:
    named = "; ".join(map(str, differing))
    if p_value is None:
        terms = ",".join(difference.term for difference in differing)
        return (
            f"No verdict: {base} and {other} ran on unequal terms ({named}). Evaluate both on the same terms, or if "
            f"this difference is the thing being compared, say 'compare=[{terms}]'."
        )
    if p_value < _SIGNIFICANCE:
        finding = f"{other} is {'better' if chance.value > 0.5 else 'worse'} than {base}, by more than noise explains"
    else:
        finding = f"The difference between {other} and {base} is not distinguishable from noise"
    if differing:
        return f"{finding} (p = {p_value:.2g}). What is compared, for {base} and {other}, is {named}."
    return f"{finding} (p = {p_value:.2g})."


def _task_row(task: str, runs: Sequence[FinishedRun], published: dict[str, float], margin: float) -> TaskRow:
    described = runs[0].tasks[task]
    return TaskRow(
        maximize=described.maximize,
        initial=runs[0].searches(task)[0].initial,
        runs={run.label: _run_on_task(run, task) for run in runs},
        best_known=described.best_known,
        best_human=described.best_human,
        domain=described.domain,
        version=described.version,
        third_party=described.third_party,
        published=published,
        tie_margin=None if margin == math.inf else margin,
    )


def _run_on_task(run: FinishedRun, task: str) -> RunOnTask:
    mean = intervals.mean(run.values(task))
    searches = run.searches(task)
    edits = {
        edit: {key: sum(search.edits[edit][key] for search in searches) for key in ("count", "imp")} for edit in EDITS
    }
    return RunOnTask(run.values(task), mean.value, mean.low, mean.high, run.saw(task), edits)


def _summary(run: FinishedRun) -> RunSummary:
    summary = RunSummary(run.label, run.model.name, run.model.answered_by, run.terms)
    if run.results[0].outcomes is None:  # a coding agent, or a fixed policy
        return summary
    outcomes = sum((search.outcomes or AttemptCounts() for search in run.results), AttemptCounts())
    attempts = max(outcomes.total, 1)  # a policy's budget can go on the starter alone
    tokens = sum(search.completion_tokens for search in run.results)
    return replace(
        summary,
        shares={name: count / attempts for name, count in asdict(outcomes).items()},
        valid=outcomes.valid / attempts,
        imp_among_valid=outcomes.imp / outcomes.valid if outcomes.valid else None,
        tokens_per_improvement=tokens / outcomes.imp if outcomes.imp and tokens else None,
    )
