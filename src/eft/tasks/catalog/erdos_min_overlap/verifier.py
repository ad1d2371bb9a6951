from typing import Any

from scipy.signal import correlate

from eft.tasks.checks import draw_steps, floats, require, solution

SLACK = 1e-3


def verify(answer: Any) -> float:
    h = floats(solution(answer, 1), (None,), "h")
    require(((h >= 0) & (h <= 1)).all(), "h must lie in [0, 1]")
    mass = 2 * h.mean()
    require(abs(mass - 1) <= SLACK, f"the integral of h is {mass:.6f}, not 1")
    # The slack must not buy a better bound: score the function rescaled to an integral of exactly 1.
    h = h / mass if mass > 1 else 1 - (1 - h) / (2 - mass)
    return float(2 / len(h) * correlate(h, 1 - h).max())


draw = draw_steps
