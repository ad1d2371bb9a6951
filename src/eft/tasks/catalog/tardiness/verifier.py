from typing import Any

import numpy as np

from eft.tasks.checks import Floats, distinct, integers

_JOBS = 80


def inputs() -> tuple[Floats, Floats, Floats]:
    random = np.random.RandomState(_JOBS)
    duration = random.uniform(1, 20, _JOBS)
    return duration, random.uniform(0.1, 0.7, _JOBS) * duration.sum(), random.uniform(1, 10, _JOBS)


def verify(answer: Any) -> float:
    duration, due, weight = inputs()
    order = distinct(integers(answer, (_JOBS,), "the jobs", 0, _JOBS - 1), "the jobs")
    return float(weight[order] @ np.maximum(duration[order].cumsum() - due[order], 0))
