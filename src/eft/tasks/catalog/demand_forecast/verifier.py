from typing import Any

import numpy as np

from eft.tasks.checks import floats, require

_DAYS = 400


def verify(answer: Any) -> float:
    rates = floats(answer, (3,), "the rates")
    require(rates.min() >= 0 and rates.max() <= 1, "each rate must be from 0 to 1")
    follow, learn, damping = rates.tolist()
    noise = np.random.RandomState(_DAYS).normal(size=_DAYS)
    series = 10 * np.sin(np.arange(_DAYS) / 15) + noise
    level = trend = squared_errors = 0.0
    for value in series.tolist():
        forecast = level + damping * trend
        squared_errors += (value - forecast) ** 2
        level = forecast + follow * (value - forecast)
        trend = damping * trend + follow * learn * (value - forecast)
    return squared_errors / _DAYS
