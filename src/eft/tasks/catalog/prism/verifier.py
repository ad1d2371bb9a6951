from typing import Any

import numpy as np

from eft.tasks.checks import integers, permutation, require

CASES = 50
GPU_MEMORY = 80
FULL = 1e6


def inputs() -> tuple[list[tuple[int, list[tuple[int, int, int]]]]]:
    """The published instances: each model is (size, rate, slo)."""
    draw = np.random.RandomState(42).randint
    cases = []
    for _ in range(CASES):
        gpus = draw(5, 10)
        cases.append((gpus, [(draw(10, 30), draw(1, 10), draw(5, 10)) for _ in range(2 * gpus)]))
    return (cases,)


def verify(answer: Any) -> float:
    require(isinstance(answer, list) and len(answer) == CASES, "every case needs a placement")
    highest = []
    for pairs, (gpus, models) in zip(answer, inputs()[0], strict=True):
        require(isinstance(pairs, list) and len(pairs) == len(models), "every model must be placed once")
        placed, homes = integers(pairs, (len(models), 2), "the GPU numbers", 0, len(models)).T
        require(homes.max() < gpus, f"there are only {gpus} GPUs")
        size, rate, slo = np.array(models)[permutation(placed, len(models), "the placed models")].T
        free = GPU_MEMORY - np.bincount(homes, size)
        require(free.min() >= 0, f"a GPU holds more than {GPU_MEMORY} GB")
        highest.append(np.where(free > 0, np.bincount(homes, rate / slo) / free, FULL).max())
    return float(1 / np.mean(highest) + 1)
