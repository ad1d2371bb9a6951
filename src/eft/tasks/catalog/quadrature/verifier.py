from typing import Any

import numpy as np

from eft.tasks.checks import floats, require


def verify(answer: Any, n: int, low: float, high: float) -> float:
    nodes, weights = floats(answer, (2, n), "(nodes, weights)")
    require(((nodes > 0) & (nodes <= 1)).all(), "the nodes must lie in (0, 1]")
    powers = np.linspace(low, high, 2001)
    return float(np.abs((powers + 1) * (nodes ** powers[:, None] @ weights) - 1).max())
