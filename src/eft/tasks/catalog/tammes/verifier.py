from typing import Any

import numpy as np
from scipy.spatial.distance import pdist

from eft.tasks.checks import floats, unit_scale


def verify(answer: Any, n: int) -> float:
    points = np.array([unit_scale(point, "a point") for point in floats(answer, (n, 3), "the points")])
    return float(pdist(points / np.linalg.norm(points, axis=1, keepdims=True)).min())
