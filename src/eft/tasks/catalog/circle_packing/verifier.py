from typing import Any

import numpy as np
from scipy.spatial.distance import pdist, squareform

from eft.tasks.checks import floats, require

SLACK = 1e-6


def verify(answer: Any, n: int) -> float:
    require(isinstance(answer, list) and len(answer) >= 2, "return (centers, radii, sum)")
    centers = floats(answer[0], (n, 2), "centers")
    radii = floats(answer[1], (n,), "radii")
    require((radii >= 0).all(), "radii must not be negative")
    walls = np.minimum(centers, 1 - centers).min(axis=1)
    require((radii <= walls + SLACK).all(), "a circle leaves the square")
    distances = squareform(pdist(centers))
    reaches = radii[:, None] + radii
    np.fill_diagonal(reaches, 0)
    require((reaches <= distances + SLACK).all(), "two circles overlap")
    # A solver's rounding is accepted, but the score is that of the circles shrunk until they truly fit.
    shrink = np.where(reaches > distances, distances / reaches, 1).min(axis=1)
    return float(np.minimum(radii * shrink, walls.clip(min=0)).sum())


def draw(answer: Any) -> dict[str, Any]:
    return {"circles": np.column_stack(answer[:2]).round(4).tolist()}
