from typing import Any

import numpy as np

from eft.tasks.checks import floats


def verify(answer: Any, n: int, condition: float) -> float:
    steps = floats(answer, (n,), "the step sizes")
    curvatures = np.linspace(1, condition, 20001)
    return float(np.abs(np.prod(1 - np.outer(curvatures, steps), axis=1)).max())
