from typing import Any

from scipy.spatial.distance import pdist

from eft.tasks.checks import floats, require, unit_scale


def verify(answer: Any, n: int, dimensions: int) -> float:
    points = floats(answer, (n, dimensions), "the points")
    distances = pdist(unit_scale(points - points[0], "the points' spread"))
    require(distances.min() > 0, "two points coincide")
    return float((distances.max() / distances.min()) ** 2)
