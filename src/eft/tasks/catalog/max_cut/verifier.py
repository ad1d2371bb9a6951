from typing import Any

import numpy as np

from eft.tasks.checks import Floats, integers


def inputs(n: int) -> tuple[Floats]:
    random = np.random.RandomState(n)
    upper = np.triu(random.uniform(size=(n, n)) * (random.uniform(size=(n, n)) < 0.2), 1)
    return (upper + upper.T,)


def verify(answer: Any, n: int) -> float:
    side = integers(answer, (n,), "the sides", 0, 1)
    return float(side @ inputs(n)[0] @ (1 - side))
