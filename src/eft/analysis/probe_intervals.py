"""Estimates with 95% intervals, from replies to fixed prompts. benchmarks/probe.py measures how these do.

The unit is the prompt, since the replies to one prompt are alike. Every task weighs the same, and the tasks are fixed.
A model's figures are an array with a row for each of its trainings and a column for each prompt.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

from eft.analysis import intervals
from eft.analysis.intervals import LEVEL, Estimate, Floats

_SIGNIFICANCE = 1 - LEVEL
_SMALLEST_P = 1e-12


@dataclass(frozen=True)
class Noise:
    """Independent sources of error, each as a standard error and its degrees of freedom."""

    sources: Sequence[tuple[float, float]]

    def margin(self, significance: float = _SIGNIFICANCE) -> float:
        """Half an interval's width. Each source has its own quantile, so one that is known badly is not played down."""
        return math.hypot(*(error * special.stdtrit(freedom, significance / 2) for error, freedom in self.sources))

    def p_value(self, difference: float) -> float:
        """The significance at which an interval around the difference just reaches 0."""
        if abs(difference) <= self.margin(1 - _SMALLEST_P):
            return 1.0
        if abs(difference) >= self.margin(_SMALLEST_P):
            return _SMALLEST_P

        def overshoot(log_p: float) -> float:
            return self.margin(math.exp(log_p)) - abs(difference)

        return math.exp(optimize.brentq(overshoot, math.log(_SMALLEST_P), math.log1p(-_SMALLEST_P)))


class PromptDesign:
    """Which task each prompt belongs to."""

    def __init__(self, tasks: Sequence[str]) -> None:
        _, self._task_of, self._sizes = np.unique(tasks, return_inverse=True, return_counts=True)
        self._weights = 1 / (len(self._sizes) * self._sizes[self._task_of])

    def share(self, values: Floats) -> Estimate:
        """A share, with Wilson's interval at as many independent replies as the noise amounts to."""
        centre = min(self._mean(values), 1.0)
        if values.shape[1] < 2:
            return Estimate(centre)
        margin = self._noise(values).margin()
        z = special.ndtri(1 - _SIGNIFICANCE / 2)
        # Where the prompts show no spread, each counts as one reply.
        ratio = margin**2 / (centre * (1 - centre)) if margin and 0 < centre < 1 else z**2 / values.shape[1]
        middle = (centre + ratio / 2) / (1 + ratio)
        half = math.sqrt(ratio * centre * (1 - centre) + ratio**2 / 4) / (1 + ratio)
        return Estimate(centre, max(min(middle - half, centre), 0.0), min(max(middle + half, centre), 1.0))

    def amount(self, values: Floats) -> Estimate:
        """A mean of gains. Most are 0 and a few are large, so the interval is drawn around its square root."""
        centre = self._mean(values)
        if values.shape[1] < 2 or not centre:
            return Estimate(centre)
        root = math.sqrt(centre)
        half = self._noise(values).margin() / (2 * root)
        return Estimate(centre, max(root - half, 0.0) ** 2, (root + half) ** 2)

    def ratio(self, above: Floats, below: Floats) -> Estimate | None:
        """One mean over another, with an interval around its logarithm. None unless both are above 0."""
        numerator = self._mean(above)
        denominator = self._mean(below)
        if not (numerator and denominator):
            return None
        centre = numerator / denominator
        if above.shape[1] < 2:
            return Estimate(centre)
        factor = math.exp(self._noise(above / numerator - below / denominator).margin())
        return Estimate(centre, centre / factor, centre * factor)

    def difference(self, base: Floats, other: Floats) -> Estimate:
        """The mean of other − base, prompt by prompt."""
        centre = self._mean(other) - self._mean(base)
        if base.shape[1] < 2:
            return Estimate(centre)
        half = self._noise(other, base).margin()
        return Estimate(centre, centre - half, centre + half)

    def p_value(self, base: Floats, other: Floats) -> float:
        """A two-sided test of that difference. It is never surer than a toss of a coin for each prompt that differs."""
        differing = np.count_nonzero(~np.isclose(other.mean(axis=0), base.mean(axis=0), rtol=1e-9, atol=0))
        if differing < 2:
            return 1.0
        by_the_noise = self._noise(other, base).p_value(self._mean(other) - self._mean(base))
        return max(by_the_noise, 0.5 ** (int(differing) - 1))

    def difference_on_new_tasks(self, base: Floats, other: Floats) -> Estimate:
        """The same difference, if these tasks are a sample of those that matter."""
        over_tasks = intervals.mean(list(self._task_means(other.mean(axis=0) - base.mean(axis=0))))
        if over_tasks.high is None:
            return over_tasks
        half = math.hypot(over_tasks.high - over_tasks.value, Noise(self._of_trainings(base, other)).margin())
        return Estimate(over_tasks.value, over_tasks.value - half, over_tasks.value + half)

    def _mean(self, values: Floats) -> float:
        return float(values.mean(axis=0) @ self._weights)

    def _task_means(self, by_prompt: Floats) -> Floats:
        return np.asarray(np.bincount(self._task_of, by_prompt) / self._sizes, dtype=np.float64)

    def _noise(self, values: Floats, minus: Floats | None = None) -> Noise:
        if minus is None:
            return Noise([self._of_prompts(values.mean(axis=0)), *self._of_trainings(values)])
        return Noise([self._of_prompts(values.mean(axis=0) - minus.mean(axis=0)), *self._of_trainings(values, minus)])

    def _of_prompts(self, by_prompt: Floats) -> tuple[float, float]:
        """The error from which prompts and replies were drawn. A few large terms leave few degrees of freedom."""
        sizes = self._sizes[self._task_of]
        alone = sizes == 1  # such a prompt is measured against all tasks' mean, which errs on the wide side
        centres = np.where(alone, by_prompt @ self._weights, self._task_means(by_prompt)[self._task_of])
        peers = np.where(alone, len(by_prompt), sizes)
        squares = (self._weights * (by_prompt - centres)) ** 2 * peers / (peers - 1)
        variance = float(squares.sum())
        if not variance:
            return 0.0, 1.0
        most = len(by_prompt) - max(int((self._sizes > 1).sum()), 1)
        return math.sqrt(variance), min(2 / float(((squares / variance) ** 2).sum()), float(most))

    def _of_trainings(self, *models: Floats) -> list[tuple[float, float]]:
        """The error from which trainings were made, for each model that has several."""
        means = [values @ self._weights for values in models if len(values) > 1]
        return [(float(each.std(ddof=1)) / math.sqrt(len(each)), len(each) - 1) for each in means]


def best_of(gains: Sequence[float], k: int) -> float:
    """The expected largest of k replies' gains: the mean over all ways to pick k of these, which has no bias."""
    # The reply at a place, from the lowest, is the best of the picks whose other k − 1 lie below it.
    return sum(gain * math.comb(place, k - 1) for place, gain in enumerate(sorted(gains))) / math.comb(len(gains), k)
