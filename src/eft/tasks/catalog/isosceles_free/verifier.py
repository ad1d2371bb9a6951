from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from eft.tasks.checks import distinct, integers, require


def verify(answer: Any, n: int) -> float:
    cells = distinct(integers(answer, (None, 2), "the cells", 0, n - 1), "the cells")
    squared = np.sort(cdist(cells, cells, "sqeuclidean"), axis=1)
    require(np.diff(squared, axis=1).all(), "a cell is equally far from two others")
    return len(cells)
