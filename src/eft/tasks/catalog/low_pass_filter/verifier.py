from typing import Any

import numpy as np

from eft.tasks.checks import floats


def verify(answer: Any) -> float:
    response = np.abs(np.fft.rfft(floats(answer, (21,), "the taps"), 1000))
    return float(max(np.abs(response[:101] - 1).max(), response[200:].max()))
