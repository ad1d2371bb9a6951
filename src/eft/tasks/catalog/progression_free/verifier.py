from typing import Any

import numpy as np

from eft.tasks.checks import distinct, integers, require


def verify(answer: Any, n: int) -> float:
    numbers = distinct(integers(answer, (None,), "the numbers", 0, n - 1), "the numbers")
    sums = np.add.outer(numbers, numbers)[np.triu_indices(len(numbers), 1)]
    require(not np.isin(2 * numbers, sums).any(), "a number is the average of two others")
    return len(numbers)
