"""Estimates and tests for runs that may pool several trainings of one recipe.

Seeds and trainings are two sources of noise. Trainings that share a seed also share its luck, so the spread between
trainings does not show all of it. Each source gets its own interval, and the half-widths are added in quadrature.
With one training on each side, everything here gives what intervals.py does.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, Self

import numpy as np

from eft.analysis import intervals
from eft.analysis.evaluations import StoredSearch
from eft.analysis.intervals import Estimate, Floats


@dataclass(frozen=True)
class Sample:
    """One run's results on one task. The first axis of `values` has a place for each search."""

    values: Floats
    seeds: Sequence[int]
    trainings: Sequence[int]

    @classmethod
    def of(cls, searches: Sequence[StoredSearch], values: Sequence[Any]) -> Self:
        """`values` has a number, or a series of them, for each search. None becomes NaN."""
        return cls(np.array(values, float), [each.seed for each in searches], [each.training for each in searches])

    @cached_property
    def by_training(self) -> list[Floats]:
        return self._grouped(self.trainings)

    @cached_property
    def training_means(self) -> Floats:
        return np.array([values.mean(axis=0) for values in self.by_training])

    @cached_property
    def seed_means(self) -> Floats:
        return np.array([values.mean(axis=0) for values in self._grouped(self.seeds)])

    @property
    def seeds_per_training(self) -> int:
        return min(map(len, self.by_training))

    @property
    def centre(self) -> Any:
        """The mean, in which each training counts alike."""
        return self.training_means.mean(axis=0)

    @property
    def margin(self) -> Any:
        return np.hypot(intervals.margin(self.seed_means), intervals.margin(self.training_means))

    def mean(self) -> Estimate:
        centre = float(self.centre)
        if len(self.seed_means) < 2:
            return Estimate(centre)
        return Estimate(centre, centre - float(self.margin), centre + float(self.margin))

    def shifted(self, by: float) -> "Sample":
        return replace(self, values=self.values + by)

    def _grouped(self, keys: Sequence[int]) -> list[Floats]:
        return [self.values[np.equal(keys, key)] for key in sorted(set(keys))]


@dataclass(frozen=True)
class Lead:
    """How far one run is ahead of another, and draws of the leads that each source of noise would give alone."""

    value: float
    from_seeds: Floats
    from_trainings: Floats

    @property
    def by_chance(self) -> Floats:
        return self.from_seeds + self.from_trainings

    @property
    def p_value(self) -> float:
        return intervals.tail(self.value, self.by_chance)


@dataclass(frozen=True)
class Contest:
    """Two runs' samples, task by task, signed so that more is better."""

    base: Sequence[Sample]
    other: Sequence[Sample]
    ties: Sequence[float]  # for each task, how close two values must be to count as a tie
    draws: int = intervals.PERMUTATIONS

    @property
    def pools_trainings(self) -> bool:
        return len(self.base[0].by_training) > 1 or len(self.other[0].by_training) > 1

    def gain(self, gain: Callable[[Floats, Floats], Floats], average: Callable[..., Floats]) -> Estimate:
        """An `average` over tasks of the `gain` from the base's mean to the other's."""
        seeds = [[sample.seed_means.tolist() for sample in side] for side in (self.base, self.other)]
        over_seeds = intervals.over_tasks(seeds[0], seeds[1], gain, average)
        if not self.pools_trainings:
            return over_seeds
        base = np.stack([sample.training_means for sample in self.base], axis=1)  # by training and task
        other = np.stack([sample.training_means for sample in self.other], axis=1)
        centre = float(average(gain(base.mean(axis=0), other.mean(axis=0)), axis=-1))
        if over_seeds.high is None:
            return Estimate(centre)
        half = math.hypot(
            over_seeds.high - over_seeds.value,
            intervals.margin(average(gain(base, other.mean(axis=0)), axis=-1)),
            intervals.margin(average(gain(base.mean(axis=0), other), axis=-1)),
        )
        return Estimate(centre, centre - half, centre + half)

    def probability_of_improvement(self) -> Estimate:
        """The chance that a search of `other` beats one of `base`, on a random task."""
        sizes = [[sample.seeds_per_training for sample in side] for side in (self.base, self.other)]
        chance = self._chance(shift=0.0)
        over_seeds = intervals.score_interval(chance, *sizes)
        if not self.pools_trainings:
            return over_seeds
        # A chance stops at 0 and 1, so trainings can agree on it and yet differ widely. Their noise is measured on
        # the values, and these are moved by that much.
        shift = float(np.quantile(np.abs(self.lead.from_trainings), intervals.LEVEL))
        assert over_seeds.low is not None and over_seeds.high is not None
        below = math.hypot(chance - over_seeds.low, chance - self._chance(-shift))
        above = math.hypot(over_seeds.high - chance, self._chance(shift) - chance)
        return Estimate(chance, max(chance - below, 0.0), min(chance + above, 1.0))

    @cached_property
    def lead(self) -> Lead:
        """What the verdict tests.

        Between two models, a pair of seeds counts as a win or a loss. Between recipes it counts by its size, in units
        of the task's spread: two or three trainings would too often all win by luck.
        """
        weigh: intervals.Weigh = np.positive if self.pools_trainings else np.sign
        scales = self._spreads if self.pools_trainings else np.ones(len(self.ties))
        base = _by_training(self.base, scales)
        other = _by_training(self.other, scales)
        draws = math.ceil(self.draws / (len(base) * len(other)))
        ties = (self.ties / scales).tolist()
        pairs = [intervals.shuffled_leads(b, o, ties, weigh, draws) for b, o in product(base, other)]
        leads = np.array([lead for lead, _ in pairs]).reshape(len(base), len(other))
        from_seeds = np.concatenate([shuffled for _, shuffled in pairs])
        from_trainings = np.zeros_like(from_seeds)
        random = np.random.default_rng(0)
        for side in (leads.mean(axis=1), leads.mean(axis=0)):
            if len(side) > 1:
                error = side.std(ddof=1) / len(side) ** 0.5
                from_trainings += error * random.standard_t(len(side) - 1, len(from_seeds))
        return Lead(float(leads.mean()), from_seeds, from_trainings)

    @cached_property
    def _spreads(self) -> Floats:
        """Each task's standard deviation, over the values of both runs."""
        pooled = [np.concatenate([b.values, o.values]) for b, o in zip(self.base, self.other, strict=True)]
        return np.array([values.std() if np.ptp(values) else 1.0 for values in pooled])

    def _chance(self, shift: float) -> float:
        """The chance of winning, if `other` were better by `shift` of each task's spread."""
        moved = [sample.shifted(shift * spread) for sample, spread in zip(self.other, self._spreads, strict=True)]
        ones = np.ones(len(moved))
        pairs = product(_by_training(self.base, ones), _by_training(moved, ones))
        return float(np.mean([intervals.chance_of_winning(base, other, self.ties) for base, other in pairs]))


def _by_training(samples: Sequence[Sample], scales: Floats) -> list[list[intervals.Seeds]]:
    """The values by training, task and seed, each task's divided by its scale."""
    return [
        [(sample.by_training[number] / scale).tolist() for sample, scale in zip(samples, scales, strict=True)]
        for number in range(len(samples[0].by_training))
    ]
