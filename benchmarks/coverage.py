"""A seeded simulation of how often the report's 95% intervals hold the truth.

python -m benchmarks.coverage
"""

from collections import defaultdict
from itertools import product

import numpy as np
from scipy.stats import norm

from eft.analysis import intervals
from eft.analysis.comparison import interquartile_mean, relative_gain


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
        hits["false alarms"].append(intervals.p_value(first, again, [0] * tasks) < 1 - intervals.LEVEL)
    return {name: float(np.mean(values)) for name, values in hits.items()}


if __name__ == "__main__":
    for number, (skewed, tasks, seeds) in enumerate(product((False, True), (4, 22), (3, 5))):
        rates = simulate(tasks, seeds, trials=500, skewed=skewed)
        if number == 0:
            print("| Noise | Tasks | Seeds |", " | ".join(rates), "|\n" + "|---" * (3 + len(rates)) + "|")
        cells = " | ".join(f"{rate:.1%}" for rate in rates.values())
        print(f"| {'skewed' if skewed else 'normal'} | {tasks} | {seeds} | {cells} |", flush=True)
