"""What a comparison could have seen, and what it would take to settle it. benchmarks/coverage.py checks both."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from eft.analysis.intervals import Floats
from eft.analysis.samples import Contest, Lead

POWER = 0.8
MOST_SEEDS = 200
_SMALLEST_GAIN = 1e-6  # the range of relative gains that is searched
_LARGEST_GAIN = 100.0
_DRAWS = 1000
_HALVINGS = 9  # of that range's logarithm, which finds a gain to within 4% of itself


def seeds_to_settle(contest: Contest, significance: float) -> int | None:
    """How many more seeds each model needs to give a verdict four times in five, if the lead that was seen is real.

    None if no practical number would do.
    """
    lead = contest.lead
    sizes = np.array([[sample.seeds_per_training for sample in side] for side in (contest.base, contest.other)])
    for more in range(1, MOST_SEEDS + 1):
        shrinkage = np.sqrt((1 / (sizes + more)).sum() / (1 / sizes).sum())
        by_chance = shrinkage * lead.from_seeds + lead.from_trainings
        if abs(lead.value) > _lead_to_be_seen(by_chance, significance):
            return more
    return None


def smallest_gain(contest: Contest, significance: float) -> float | None:
    """The relative gain that, if every task had it, would give a verdict four times in five. None if none would.

    The other run's values are moved onto the base's mean, and raised until their lead is large enough.
    """

    @cache
    def lead_with(gain: float) -> Lead:
        pairs = zip(contest.base, contest.other, strict=True)
        moved = [other.shifted(base.centre - other.centre + gain * abs(base.centre)) for base, other in pairs]
        return replace(contest, other=moved, draws=_DRAWS).lead

    passing = _least_gain(lambda gain: lead_with(gain).p_value < significance)
    if not passing:
        return passing
    ample = _least_gain(lambda gain: lead_with(gain).value > _lead_to_be_seen(lead_with(gain).by_chance, significance))
    # With few seeds and tasks, even winning every pair is no ample lead. So a gain is also at least the one that just
    # passes, scaled up by the allowance for bad luck.
    by_chance = lead_with(passing).by_chance
    scaled = passing * _lead_to_be_seen(by_chance, significance) / np.quantile(np.abs(by_chance), 1 - significance)
    return max(float(scaled), ample or 0.0)


def _least_gain(is_enough: Callable[[float], bool]) -> float | None:
    low = _SMALLEST_GAIN
    high = _LARGEST_GAIN
    if not is_enough(high):
        return None
    if is_enough(low):
        return 0.0
    for _ in range(_HALVINGS):
        middle = (low * high) ** 0.5
        if is_enough(middle):
            high = middle
        else:
            low = middle
    return high


def _lead_to_be_seen(by_chance: Floats, significance: float) -> float:
    """The true lead that passes the test with the chance `POWER`. Noise is as likely to add as to take away."""
    critical, allowance = np.quantile(np.abs(by_chance), [1 - significance, 2 * POWER - 1])
    return float(critical + allowance)
