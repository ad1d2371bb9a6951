from typing import Any

import numpy as np
from scipy.signal import convolve

from eft.tasks.checks import draw_steps, floats, require, solution, unit_scale

SLACK = 1e-6


def verify(answer: Any) -> float:
    f = floats(solution(answer, 1), (None,), "f")
    require((f >= -SLACK).all(), "f must not be negative")
    f = unit_scale(f.clip(min=0), "f")
    g = np.pad(convolve(f, f), 1)
    left = g[:-1]
    right = g[1:]
    return float((left**2 + left * right + right**2).sum() / (3 * g.sum() * g.max()))


draw = draw_steps
