"""How one run does against the base over all tasks: its gains, the verdict, and what more seeds would bring."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.stats import trim_mean

from eft.analysis import intervals, power
from eft.analysis.fairness import Difference, unequal_terms_verdict
from eft.analysis.intervals import Floats
from eft.analysis.report_data import Comparison, TaskRow
from eft.analysis.samples import Contest

_NOT_IN_MEAN_GAIN = ("ahc058",)  # as in the paper: its base often scores 0
_SIGNIFICANCE = 1 - intervals.LEVEL
interquartile_mean = partial(trim_mean, proportiontocut=0.25)


def overall(
    tasks: Mapping[str, TaskRow],
    base: str,
    other: str,
    comparisons: int = 1,
    differing: Sequence[Difference] = (),
    unfinished: Sequence[str] = (),
) -> Comparison:
    """The p-value is corrected for the number of `comparisons`. `unfinished` has the labels of such runs."""

    def contest(names: Sequence[str]) -> Contest:
        rows = [tasks[name] for name in names]
        return Contest(
            base=[row.runs[base].sample(row.sign) for row in rows],
            other=[row.runs[other].sample(row.sign) for row in rows],
            ties=[math.inf if row.tie_margin is None else row.tie_margin for row in rows],
        )

    # A relative gain means nothing where the base is, or may be, 0.
    relative = [
        name
        for name, task in tasks.items()
        if name not in _NOT_IN_MEAN_GAIN and abs(np.sign(task.runs[base].values).mean()) == 1
    ]
    rooms = {name: room for name, task in tasks.items() if (room := _room_to_improve(task)) > 0}
    scale = np.array(list(rooms.values()))
    normalised = contest(list(rooms)).gain(lambda old, new: (new - old) / scale, interquartile_mean) if rooms else None
    on_all = contest(list(tasks))
    figures = Comparison(
        base=base,
        other=other,
        mean_gain=contest(relative).gain(relative_gain, np.mean) if relative else None,
        median_gain=contest(relative).gain(relative_gain, np.median) if relative else None,
        normalised_gain=normalised,
        probability_of_improvement=on_all.probability_of_improvement(),
        gains={name: contest([name]).gain(relative_gain, np.mean) for name in relative},
        without_relative_gain=[name for name in tasks if name not in relative],
        differences=list(differing),
        p_value=None,
        distinguishable=None,
        verdict="",
    )
    if unfinished:
        return replace(
            figures, verdict=f"No verdict on {other} against {base} before the end of {' and '.join(unfinished)}."
        )
    if not all(difference.intended for difference in differing):
        return replace(figures, verdict=unequal_terms_verdict(base, other, differing))
    return _with_verdict(figures, on_all, comparisons)


def relative_gain(base: Floats, other: Floats) -> Floats:
    return (other - base) / np.abs(base)


def _room_to_improve(task: TaskRow) -> float:
    """The way from the starting program to the best known value, or where there is none, to the best in the report."""
    seen = [task.sign * value for run in task.runs.values() for value in run.values]
    best = max(seen) if task.best_known is None else task.sign * task.best_known
    return best - task.sign * task.initial


def _with_verdict(figures: Comparison, contest: Contest, comparisons: int) -> Comparison:
    base = figures.base
    other = figures.other
    significance = _SIGNIFICANCE / comparisons
    p_value = min(contest.lead.p_value * comparisons, 1.0)
    distinguishable = p_value < _SIGNIFICANCE
    outlook = []
    more_seeds = None
    if distinguishable:
        direction = "better" if contest.lead.value > 0 else "worse"
        verdict = f"{other} is {direction} than {base}, by more than noise explains (p = {p_value:.2g})."
    else:
        verdict = f"The difference between {other} and {base} is not distinguishable from noise (p = {p_value:.2g})."
        more_seeds = power.seeds_to_settle(contest, significance)
        outlook.append(_about_seeds(more_seeds, contest.pools_trainings))
    if figures.differences:
        verdict += f" What is compared, for {base} and {other}, is {'; '.join(map(str, figures.differences))}."
    smallest_gain = None
    if min(len(sample.seed_means) for sample in [*contest.base, *contest.other]) < 2:
        verdict += " With a single seed, the gains have no interval."
    else:
        smallest_gain = power.smallest_gain(contest, significance)
        outlook.append(_about_gain(smallest_gain))
    return replace(
        figures,
        p_value=p_value,
        distinguishable=distinguishable,
        verdict=verdict,
        more_seeds=more_seeds,
        smallest_gain=smallest_gain,
        outlook=" ".join(outlook),
    )


def _about_seeds(more: int | None, pools_trainings: bool) -> str:
    if more is not None:
        seeds = "seed" if more == 1 else "seeds"
        return f"If the difference seen is real, about {more} more {seeds} each would settle it."
    if pools_trainings:
        return "More seeds would not settle it; more trainings might."
    return f"The two are so close that even {power.MOST_SEEDS} more seeds each would not settle it."


def _about_gain(gain: float | None) -> str:
    if gain is None:
        return "With these seeds and tasks, no gain could have been seen, however large."
    if gain == 0:
        return "The seeds agree so well that any gain on every task would have been seen."
    return f"The smallest gain that could have been seen is about {float(f'{100 * gain:.2g}'):g}% on every task."
