from typing import Any

import numpy as np

from eft.tasks.checks import Floats, floats, require

_ASSETS = 30


def inputs() -> tuple[Floats, Floats]:
    random = np.random.RandomState(_ASSETS)
    exposure = random.normal(0.03, 0.05, (_ASSETS, 2))
    covariance = exposure @ exposure.T + np.diag(random.uniform(0.05, 0.6, _ASSETS) ** 2)
    return random.uniform(0.01, 0.12, _ASSETS), covariance


def verify(answer: Any) -> float:
    mean, covariance = inputs()
    weights = floats(answer, (_ASSETS,), "the weights")
    require(weights.min() >= 0 and weights.max() > 0, "no weight may be negative, and one must be positive")
    weights = weights / weights.max()
    return float(weights @ mean / np.sqrt(weights @ covariance @ weights))
