from typing import Any

from eft.tasks.checks import floats

_STEP = 0.02  # seconds; each lag has a time constant of one
_SECONDS = 30
_MOST_DRIVE = 3


def verify(answer: Any) -> float:
    proportional, integral, derivative = floats(answer, (3,), "the gains").tolist()
    first = second = output = accumulated = cost = 0.0
    for _ in range(round(_SECONDS / _STEP)):
        error = 1 - output
        accumulated += error * _STEP
        cost += abs(error) * _STEP
        drive = proportional * error + integral * accumulated - derivative * (second - output)
        output += (second - output) * _STEP
        second += (first - second) * _STEP
        first += (min(max(drive, -_MOST_DRIVE), _MOST_DRIVE) - first) * _STEP
    return cost
