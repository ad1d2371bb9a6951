from typing import Any

import numpy as np

from eft.tasks.checks import Floats, distinct, integers, require


def inputs(n: int, resources: int) -> tuple[Floats, Floats, Floats]:
    random = np.random.RandomState(n)
    cost = random.randint(1, 65, size=(n, resources)) / 64  # exact in binary, so sums have no rounding
    return cost.mean(axis=1) + random.uniform(0, 0.5, n), cost, cost.sum(axis=0) / 4


def verify(answer: Any, n: int, resources: int) -> float:
    profit, cost, capacity = inputs(n, resources)
    chosen = distinct(integers(answer, (None,), "the items", 0, n - 1), "the items")
    require((cost[chosen].sum(axis=0) <= capacity).all(), "a capacity is exceeded")
    return float(profit[chosen].sum())
