"""The report's numbers. The first run is the base that the others are measured against."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from scipy.stats import trim_mean

from eft.analysis import intervals
from eft.analysis.evaluations import Evaluated, comparable_tasks, fill_in_failures, share_noisy_starts
from eft.analysis.intervals import Estimate, Floats, Seeds
from eft.analysis.leaderboard import allocation, leaderboard
from eft.edits import EDITS
from eft.runs import FORMAT

_NOT_IN_MEAN_GAIN = ("ahc058",)  # as in the paper: its base often scores 0
_SIGNIFICANCE = 1 - intervals.LEVEL
interquartile_mean = partial(trim_mean, proportiontocut=0.25)


def compare(runs: Sequence[Evaluated]) -> dict[str, Any]:
    tasks, notes = comparable_tasks(runs)
    warnings = fill_in_failures(runs, tasks)
    share_noisy_starts(runs, tasks)
    published = yaml.safe_load(Path(__file__).with_name("published.yaml").read_bytes())
    figures = {task: dict(zip(published["models"], row, strict=True)) for task, row in published["tasks"].items()}
    rows = {task: _task(task, runs) | {"published": figures.get(task, {})} for task in tasks}
    warnings += [
        f"{run.label} was trained on {', '.join(seen)}, so its results there are not held out."
        for run in runs
        if (seen := sorted({*filter(run.saw, tasks), *run.model.get("held_out_included", ())}))
    ]
    if unknown := [run.label for run in runs if run.config["endpoint"]["model"] and "tasks" not in run.model]:
        notes.append(f"What {', '.join(unknown)} was trained on is not known, since it came from an endpoint.")
    if foreign := [task for task in tasks if runs[0].tasks[task]["third_party"]]:
        warnings.append(f"A third party's evaluator scored {', '.join(foreign)}; we did not verify those values.")
    policies = {}
    if runs[0].stage == "policy":
        spending = {run.label: allocation(run, tasks) for run in runs}
        policies = {
            "episodes": runs[0].config["budget"],
            "leaderboard": leaderboard(runs, tasks),
            "allocation": spending,
        }
    return {
        "format": FORMAT,
        **(policies or {"attempts": runs[0].config["iterations"]}),
        "runs": [{"label": run.label, "model": run.model["name"], **_operator(run, tasks)} for run in runs],
        "tasks": rows,
        "comparisons": [overall(rows, runs[0].label, run.label, len(runs) - 1) for run in runs[1:]],
        "warnings": warnings,
        "notes": notes,
    }


def overall(tasks: Mapping[str, Mapping[str, Any]], base: str, other: str, comparisons: int = 1) -> dict[str, Any]:
    """How `other` does against `base` over all tasks. The p-value is corrected for the number of `comparisons`."""
    signs = {name: 1 if task["maximize"] else -1 for name, task in tasks.items()}

    def seeds(label: str, names: Sequence[str]) -> list[Seeds]:
        """Negated where lower is better, so that more is always better."""
        return [[signs[name] * value for value in tasks[name]["runs"][label]["values"]] for name in names]

    def aggregate(names: Sequence[str], gain: Any, average: Any) -> dict[str, Any] | None:
        return asdict(intervals.over_tasks(seeds(base, names), seeds(other, names), gain, average)) if names else None

    # A relative gain means nothing where the base is, or may be, 0.
    relative = [
        name
        for name, task in tasks.items()
        if name not in _NOT_IN_MEAN_GAIN and abs(np.sign(task["runs"][base]["values"]).mean()) == 1
    ]
    rooms = {name: room for name, task in tasks.items() if (room := _room(task, signs[name])) > 0}
    scale = np.array(list(rooms.values()))
    everything = seeds(base, list(tasks)), seeds(other, list(tasks))
    chance = intervals.probability_of_improvement(*everything)
    p_value = min(intervals.p_value(*everything) * comparisons, 1.0)
    single_seed = min(len(values) for model in everything for values in model) < 2
    return {
        "base": base,
        "other": other,
        "mean_gain": aggregate(relative, relative_gain, np.mean),
        "median_gain": aggregate(relative, relative_gain, np.median),
        "normalised_gain": aggregate(list(rooms), lambda old, new: (new - old) / scale, interquartile_mean),
        "probability_of_improvement": asdict(chance),
        "gains": {name: aggregate([name], relative_gain, np.mean) for name in relative},
        "without_relative_gain": [name for name in tasks if name not in relative],
        "p_value": p_value,
        "distinguishable": p_value < _SIGNIFICANCE,
        "verdict": _verdict(base, other, chance, p_value, single_seed),
    }


def relative_gain(base: Floats, other: Floats) -> Floats:
    return (other - base) / np.abs(base)


def _room(task: Mapping[str, Any], sign: int) -> float:
    """From the starting program to the best known value, or where there is none, to the best in this report."""
    seen = [value for run in task["runs"].values() for value in run["values"]]
    best = sign * task["best_known"] if task["best_known"] is not None else max(sign * value for value in seen)
    return float(best - sign * task["initial"])


def _verdict(base: str, other: str, chance: Estimate, p_value: float, single_seed: bool) -> str:
    if p_value < _SIGNIFICANCE:
        finding = f"{other} is {'better' if chance.value > 0.5 else 'worse'} than {base}, by more than noise explains"
    else:
        finding = f"The difference between {other} and {base} is not distinguishable from noise"
    return f"{finding} (p = {p_value:.2g})." + " With a single seed, the gains have no interval." * single_seed


def _task(task: str, runs: Sequence[Evaluated]) -> dict[str, Any]:
    values = {run.label: [search["best"] for search in run.searches(task)] for run in runs}
    return {
        **runs[0].tasks[task],
        "initial": runs[0].searches(task)[0]["initial"],
        "runs": {
            run.label: {
                "values": values[run.label],
                **asdict(intervals.mean(values[run.label])),
                "seen_in_training": run.saw(task),
                "edits": _edits(run.searches(task)),
            }
            for run in runs
        },
    }


def _edits(searches: Sequence[Mapping[str, Any]]) -> dict[str, dict[str, int]]:
    return {
        edit: {key: sum(search["edits"][edit][key] for search in searches) for key in ("count", "imp")}
        for edit in EDITS
    }


def _operator(run: Evaluated, tasks: Sequence[str]) -> dict[str, Any]:
    """How the model does as a mutation operator. Learning the edit format shows in `valid` alone."""
    searches = [search for task in tasks for search in run.searches(task)]
    if "outcomes" not in searches[0]:  # a coding agent, or a fixed policy
        return {}
    outcomes = sum((Counter(search["outcomes"]) for search in searches), Counter[str]())
    attempts = max(outcomes.total(), 1)  # a policy's budget can go on the starter alone
    valid, tokens = (outcomes.total() - outcomes["invalid"], [search["completion_tokens"] for search in searches])
    return {
        "shares": {name: outcomes[name] / attempts for name in ("imp", "nc", "reg", "invalid")},
        "valid": valid / attempts,
        "imp_among_valid": outcomes["imp"] / valid if valid else None,
        "tokens_per_improvement": sum(tokens) / outcomes["imp"] if outcomes["imp"] and any(tokens) else None,
    }
