"""Seeded simulations of how often the report's intervals hold the truth, and its forecasts come true.

python -m benchmarks.coverage [seeds] [trainings] [forecasts]
"""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np
from scipy.stats import norm

from eft.analysis import intervals, power
from eft.analysis.intervals import Floats
from eft.analysis.samples import Contest, Sample
from eft.analysis.verdict import interquartile_mean, relative_gain

_SIGNIFICANCE = 1 - intervals.LEVEL
_MOST_SEEDS = 30  # a forecast of more is not tried, since nobody would run it


def simulate(tasks: int, seeds: int, trials: int, skewed: bool = False) -> dict[str, float]:
    """Each trial draws new tasks, with noise of 1–10% and gains around 2%, and then each model's seeds."""
    random = np.random.default_rng([tasks, seeds])
    hits = defaultdict(list)
    for _ in range(trials):
        base = random.uniform(1, 10, tasks)
        noise = 10 ** random.uniform(-2, -1, tasks)
        other = base * (1 + random.normal(0.02, 0.03, tasks))
        shape = (3, tasks, seeds)
        errors = (random.exponential(size=shape) - 1 if skewed else random.normal(size=shape)) * (base * noise)[:, None]
        first, again, second = (np.array([base, base, other])[..., None] + errors).tolist()
        gaps = (other - base) / (base * noise)
        gains = relative_gain(base, other)
        # The difference of two normal errors is normal, and that of two exponential ones is Laplace's.
        chances = 0.5 + np.sign(gaps) * (1 - np.exp(-abs(gaps))) / 2 if skewed else norm.cdf(gaps / 2**0.5)
        estimates = {
            "one task": (intervals.mean(first[0]), base[0]),
            "mean gain": (intervals.over_tasks(first, second, relative_gain, np.mean), gains.mean()),
            "median gain": (intervals.over_tasks(first, second, relative_gain, np.median), np.median(gains)),
            "IQM": (intervals.over_tasks(first, second, relative_gain, interquartile_mean), interquartile_mean(gains)),
            "P(improvement)": (intervals.probability_of_improvement(first, second, [0] * tasks), chances.mean()),
        }
        for name, (estimate, truth) in estimates.items():
            hits[name].append(estimate.low <= truth <= estimate.high)
        hits["false alarms"].append(intervals.p_value(first, again, [0] * tasks) < _SIGNIFICANCE)
    return _rates(hits)


@dataclass
class Recipe:
    """Tasks with seed noise of 1–10%, and a recipe whose trainings differ by `spread`, on all tasks and on each."""

    random: np.random.Generator
    tasks: int
    trainings: int
    spread: float

    def __post_init__(self) -> None:
        self.base = self.random.uniform(1, 10, self.tasks)
        self.noise = 10 ** self.random.uniform(-2, -1, self.tasks)

    def evaluate(self, gains: Floats | float, seeds: int) -> Contest:
        """The base, and the trainings. These share their seeds, and with them half the variance of a seed's luck."""
        draw = self.random.normal
        shape = (self.tasks, self.trainings, seeds)
        noise = self.noise[:, None, None]
        luck = (draw(size=shape) + draw(size=(self.tasks, 1, seeds))) / 2**0.5
        skill = self.spread * (draw(size=(1, self.trainings, 1)) + draw(size=(self.tasks, self.trainings, 1)))
        other = self.base[:, None, None] * (1 + np.reshape(gains, (-1, 1, 1)) + skill + noise * luck)
        base = self.base[:, None, None] * (1 + noise * draw(size=(self.tasks, 1, seeds)))
        return Contest(_samples(base), _samples(other), [0.0] * self.tasks, draws=600)


def _samples(values: Floats) -> list[Sample]:
    """From values by task, training and seed."""
    trainings, seeds = np.indices(values.shape[1:]).reshape(2, -1).tolist()
    return [Sample(of_task.ravel(), seeds, trainings) for of_task in values]


def simulate_trainings(tasks: int, trainings: int, spread: float, trials: int) -> dict[str, float]:
    """Three seeds of a base, against three seeds of each training. The truth is the mean over all trainings."""
    random = np.random.default_rng([tasks, trainings])
    hits = defaultdict(list)
    for _ in range(trials):
        recipe = Recipe(random, tasks, trainings, spread)
        gains = random.normal(0.02, 0.03, tasks)
        contest = recipe.evaluate(gains, seeds=3)
        chances = norm.cdf(gains / np.sqrt(2 * recipe.noise**2 + 2 * spread**2))
        estimates = {
            "one task": (contest.other[0].mean(), recipe.base[0] * (1 + gains[0])),
            "mean gain": (contest.gain(relative_gain, np.mean), gains.mean()),
            "median gain": (contest.gain(relative_gain, np.median), np.median(gains)),
            "P(improvement)": (contest.probability_of_improvement(), chances.mean()),
        }
        for name, (estimate, truth) in estimates.items():
            hits[name].append(estimate.low <= truth <= estimate.high)
        hits["false alarms"].append(_passes(recipe.evaluate(0.0, seeds=3)))
        hits["a 10% gain is seen"].append(_passes(recipe.evaluate(0.1, seeds=3)))
    return _rates(hits)


def simulate_forecasts(tasks: int, seeds: int, trainings: int, trials: int) -> dict[str, float]:
    """How often an evaluation passes the test, where an earlier one said that it would four times in five."""
    random = np.random.default_rng([tasks, seeds, trainings])
    hits: dict[str, list[bool]] = {"the smallest gain is seen": [], "more seeds settle it": []}
    for _ in range(trials):
        recipe = Recipe(random, tasks, trainings, spread=0.005 if trainings > 1 else 0.0)
        gain = random.uniform(0.005, 0.02)
        longest = recipe.evaluate(gain, seeds + _MOST_SEEDS)
        first = _first_seeds(longest, seeds)
        if smallest := power.smallest_gain(first, _SIGNIFICANCE):
            hits["the smallest gain is seen"].append(_passes(recipe.evaluate(smallest, seeds)))
        if not _passes(first) and (more := power.seeds_to_settle(first, _SIGNIFICANCE)) and more <= _MOST_SEEDS:
            hits["more seeds settle it"].append(_passes(_first_seeds(longest, seeds + more)))
    return _rates(hits)


def _first_seeds(contest: Contest, count: int) -> Contest:
    def cut(sample: Sample) -> Sample:
        kept = np.flatnonzero(np.less(sample.seeds, count)).tolist()
        return Sample(sample.values[kept], [sample.seeds[at] for at in kept], [sample.trainings[at] for at in kept])

    return replace(contest, base=list(map(cut, contest.base)), other=list(map(cut, contest.other)))


def _passes(contest: Contest) -> bool:
    return contest.lead.p_value < _SIGNIFICANCE


def _rates(hits: Mapping[str, Sequence[bool]]) -> dict[str, float]:
    return {name: float(np.mean(values)) for name, values in hits.items()}


def _table(columns: Sequence[str], cases: Iterable[Sequence[object]], rates: Callable[..., dict[str, float]]) -> None:
    for number, case in enumerate(cases):
        found = rates(*case)
        if number == 0:
            print("\n|", " | ".join([*columns, *found]), "|\n" + "|---" * (len(columns) + len(found)) + "|")
        print("|", " | ".join([*map(str, case), *(f"{rate:.1%}" for rate in found.values())]), "|", flush=True)


if __name__ == "__main__":
    parts = sys.argv[1:] or ["seeds", "trainings", "forecasts"]
    if "seeds" in parts:
        _table(
            ["Noise", "Tasks", "Seeds"],
            product(("normal", "skewed"), (4, 22), (3, 5)),
            lambda noise, tasks, seeds: simulate(tasks, seeds, trials=500, skewed=noise == "skewed"),
        )
    if "trainings" in parts:
        cases = [(11, 1, 0.02), (11, 2, 0.02), (11, 3, 0.0), (11, 3, 0.02), (4, 3, 0.1), (11, 5, 0.02)]
        _table(["Tasks", "Trainings", "Spread"], cases, partial(simulate_trainings, trials=300))
    if "forecasts" in parts:
        designs = [(4, 3, 1), (11, 3, 1), (11, 5, 1), (11, 3, 3)]
        _table(["Tasks", "Seeds", "Trainings"], designs, partial(simulate_forecasts, trials=200))
