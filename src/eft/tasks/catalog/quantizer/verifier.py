from typing import Any

import numpy as np

from eft.tasks.checks import floats


def verify(answer: Any) -> float:
    levels = floats(answer, (8,), "the levels")
    values = np.linspace(-6, 6, 4001)
    errors = ((values[:, None] - levels) ** 2).min(axis=1)
    return float(np.average(errors, weights=np.exp(-(values**2) / 2)))
