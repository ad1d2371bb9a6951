from typing import Any

import numpy as np

from eft.tasks.checks import Floats, permutation


def inputs(n: int) -> tuple[Floats]:
    return (np.random.RandomState(n).uniform(size=(n, 2)),)


def verify(answer: Any, n: int) -> float:
    stops = inputs(n)[0][permutation(answer, n, "the visits")]
    return float(np.linalg.norm(stops - np.roll(stops, 1, axis=0), axis=1).sum())
