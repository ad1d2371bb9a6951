from itertools import combinations
from typing import Any

import numpy as np
from scipy.spatial import ConvexHull

from eft.tasks.checks import floats, require, unit_scale

SLACK = 1e-6
HEIGHT = 3**0.5 / 2


def verify(answer: Any, n: int, region: str) -> float:
    points = floats(answer, (n, 2), "the points")
    if region == "triangle":
        x = points[:, 0]
        y = points[:, 1] / HEIGHT
        outside = -np.array([y.min(), (x - y / 2).min(), (1 - x - y / 2).min()]).clip(max=0)
        require(outside.max() <= SLACK, "a point leaves the triangle")
        # Rounding is accepted, and charged for by growing the triangle until it holds every point.
        return float(_smallest_area(points) / (HEIGHT / 2 * (1 + outside.sum()) ** 2))
    points = unit_scale(points - points.mean(axis=0), "the points' spread")
    smallest = _smallest_area(points)
    return float(smallest / ConvexHull(points).volume) if smallest > 1e-9 else 0.0


def _smallest_area(points: Any) -> float:
    a, b, c = points[np.array(list(combinations(range(len(points)), 3))).T]
    u = b - a
    v = c - a
    return float(np.abs(u[:, 0] * v[:, 1] - u[:, 1] * v[:, 0]).min() / 2)


def draw(answer: Any) -> dict[str, Any]:
    return {"points": answer}
