"""Estimates with 95% intervals, for a handful of seeds on a fixed set of tasks.

A plain percentile bootstrap is too narrow at three seeds. benchmarks/coverage.py measures how these do.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import stats

Floats = NDArray[np.float64]
Seeds = Sequence[float]  # one model's best values on one task
Weigh = Callable[[Floats], Floats]  # what a difference between two seeds counts for

LEVEL = 0.95
_QUANTILE = (1 + LEVEL) / 2
_RESAMPLES = 1000
PERMUTATIONS = 4000


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float | None = None  # None with a single seed, which shows no spread
    high: float | None = None


def mean(values: Seeds) -> Estimate:
    centre = float(np.mean(values))
    half = float(margin(np.array(values)))
    return Estimate(centre, centre - half, centre + half) if len(values) > 1 else Estimate(centre)


def margin(values: Floats) -> Any:
    """Half the width of Student's t interval for the mean over the first axis."""
    if len(values) < 2:
        return 0.0
    return stats.t.ppf(_QUANTILE, len(values) - 1) * values.std(axis=0, ddof=1) / len(values) ** 0.5


def over_tasks(
    base: Sequence[Seeds],
    other: Sequence[Seeds],
    gain: Callable[[Floats, Floats], Floats],
    average: Callable[..., Floats],
) -> Estimate:
    """An `average` over tasks of the `gain` from the base's mean to the other's.

    The standard error comes from resampling n − 1 of each n seeds, which removes the bootstrap's small-sample
    shortfall. It is widened by Student's t, at Welch and Satterthwaite's degrees of freedom.
    """
    means = [np.array([np.mean(seeds) for seeds in model]) for model in (base, other)]
    centre = float(average(gain(*means), axis=-1))
    sizes = np.array([len(seeds) for seeds in (*base, *other)])
    if sizes.min() < 2:
        return Estimate(centre)
    random = np.random.default_rng(0)
    drawn = [
        np.stack([random.choice(seeds, (_RESAMPLES, len(seeds) - 1)).mean(axis=1) for seeds in model], axis=1)
        for model in (base, other)
    ]
    shares = np.concatenate([gain(drawn[0], means[1]).var(axis=0), gain(means[0], drawn[1]).var(axis=0)])
    if not shares.any():
        return Estimate(centre, centre, centre)
    shares /= shares.sum()
    freedom = 1 / (shares**2 / (sizes - 1)).sum()
    half = float(stats.t.ppf(_QUANTILE, freedom) * average(gain(*drawn), axis=-1).std())
    return Estimate(centre, centre - half, centre + half)


def probability_of_improvement(base: Sequence[Seeds], other: Sequence[Seeds], margins: Sequence[float]) -> Estimate:
    """The chance that a run of `other` beats a run of `base` on a random task; a tie counts half.

    Values that are within their task's margin of each other tie.

    Newcombe's score interval, which does not collapse when every seed of one model beats every seed of the other.
    """
    sizes = [[len(seeds) for seeds in model] for model in (base, other)]
    return score_interval(chance_of_winning(base, other, margins), *sizes)


def score_interval(centre: float, base_sizes: Sequence[int], other_sizes: Sequence[int]) -> Estimate:
    """Newcombe's interval for a chance of winning, given each model's number of seeds on each task."""
    n = np.array(base_sizes)[:, None]
    m = np.array(other_sizes)[:, None]
    p = np.linspace(0, 1, 2001)
    variance = p * (1 - p) * (1 + ((n + m) / 2 - 1) * ((1 - p) / (2 - p) + p / (1 + p))) / (n * m)
    plausible = p[(p - centre) ** 2 <= stats.norm.ppf(_QUANTILE) ** 2 * variance.sum(axis=0) / len(n) ** 2]
    return Estimate(centre, float(plausible.min(initial=centre)), float(plausible.max(initial=centre)))


def p_value(base: Sequence[Seeds], other: Sequence[Seeds], margins: Sequence[float]) -> float:
    """A two-sided test of the probability of improvement, by shuffling the models' seeds within each task.

    It assumes nothing about the scores' distribution, so ties, outliers and single seeds are all safe.
    """
    return tail(*shuffled_leads(base, other, margins, np.sign))


def tail(lead: float, by_chance: Floats) -> float:
    """The p-value of a lead, given draws of the leads that chance alone gives."""
    return float((1 + (np.abs(by_chance) >= abs(lead) - 1e-9).sum()) / (1 + len(by_chance)))


def shuffled_leads(
    base: Sequence[Seeds], other: Sequence[Seeds], margins: Sequence[float], weigh: Weigh, draws: int = PERMUTATIONS
) -> tuple[float, Floats]:
    """The mean lead of `other` over the tasks, and the same after each of many shuffles of the seeds."""
    random = np.random.default_rng(0)
    observed = 0.0
    shuffled = np.zeros(draws)
    for b, o, tie in zip(base, other, margins, strict=True):
        pooled = np.concatenate([b, o])
        orders = random.permuted(np.tile(pooled, (draws, 1)), axis=1)
        observed += _lead(pooled[: len(b)], pooled[len(b) :], tie, weigh)
        shuffled += _lead(orders[:, : len(b)], orders[:, len(b) :], tie, weigh)
    return observed / len(base), shuffled / len(base)


def chance_of_winning(base: Sequence[Seeds], other: Sequence[Seeds], margins: Sequence[float]) -> float:
    """The share of pairs of seeds in which `other` wins, averaged over the tasks."""
    leads = [_lead(np.array(b), np.array(o), tie, np.sign) for b, o, tie in zip(base, other, margins, strict=True)]
    return float(np.mean(leads) + 1) / 2


def _lead(base: Floats, other: Floats, tie: float, weigh: Weigh) -> Any:
    """The mean of the weighed differences over all pairs of seeds. The last axis of each has the seeds."""
    differences = other[..., :, None] - base[..., None, :]
    return np.where(np.abs(differences) > tie, weigh(differences), 0).mean(axis=(-2, -1))
