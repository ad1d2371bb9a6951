from typing import Any

from scipy.signal import convolve

from eft.tasks.checks import draw_steps, floats, require, solution, unit_scale


def verify(answer: Any) -> float:
    f = unit_scale(floats(solution(answer, 1), (None,), "f"), "f")
    require((f >= 0).all(), "f must not be negative")
    return float(2 * len(f) * convolve(f, f).max() / f.sum() ** 2)


draw = draw_steps
