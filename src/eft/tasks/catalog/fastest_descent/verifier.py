from typing import Any

import numpy as np

from eft.tasks.checks import floats, require

_GRAVITY = 9.81


def verify(answer: Any) -> float:
    between = floats(answer, (39,), "the depths")
    require(between.min() > 0, "the wire must stay below its start")
    depths = np.concatenate([[0], between, [1]])
    speeds = np.sqrt(2 * _GRAVITY * depths)
    lengths = np.hypot(4 / 40, np.diff(depths))
    return float((2 * lengths / (speeds[:-1] + speeds[1:])).sum())
