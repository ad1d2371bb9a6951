from collections.abc import Callable
from typing import Any

import numpy as np

from eft.tasks.checks import Floats, floats

LAWS: dict[str, Callable[[Floats], Any]] = {
    "damped_spring": lambda t: 1.7 * np.exp(-0.31 * t) * np.cos(1.43 * t + 0.4),
    "resonance": lambda w: 2.2 / np.sqrt((3.1 - w**2) ** 2 + (0.9 * w) ** 2),
    "black_body": lambda v: 1.9 * v**3 / np.expm1(1.6 * v),
    "falling_speed": lambda t: 5.3 * np.tanh(0.47 * t),
    "logistic": lambda t: 8.4 / (1 + 19 * np.exp(-1.35 * t)),
    "tumour": lambda t: 6.1 * np.exp(-3.2 * np.exp(-0.68 * t)),
    "enzyme": lambda s: 4.6 * s / (0.83 + s + s**2 / 7.5),
    "drug_level": lambda t: 3.8 * (np.exp(-0.37 * t) - np.exp(-2.1 * t)),
    "reaction_rate": lambda t: 12.5 * np.exp(-4.4 / (t + 0.7)),
    "dimerisation": lambda t: 2.9 / (1 + 1.27 * t),
}
X_NEW = np.linspace(0.1, 5, 100, dtype=np.float64)
NOISE = 0.01  # of the signal's spread
SMALLEST_ERROR = 1e-12


def inputs(law: str, about: str) -> tuple[Floats, Floats, Floats]:
    random = np.random.RandomState(0)
    x = np.sort(random.uniform(0.1, 4, 80))
    y = LAWS[law](x)
    return x, y + random.normal(0, NOISE * y.std(), len(y)), X_NEW


def verify(answer: Any, law: str, about: str) -> float:
    truth = LAWS[law](X_NEW)
    error = np.mean((floats(answer, X_NEW.shape, "the predictions") - truth) ** 2) / truth.var()
    return float(np.log10(1 + 1 / max(error, SMALLEST_ERROR)))
