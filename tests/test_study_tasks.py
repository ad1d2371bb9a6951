"""The verifiers of `tasks=study`, against values that are known without them."""

import runpy

import numpy as np
import pytest

from eft.tasks.suites import built_in, suites


def verifier(task):
    return runpy.run_path(str(built_in()[task].folder / "verifier.py"))


def test_no_family_of_the_study_is_trained_on():
    assert not {built_in()[name].folder for name in suites()["study"]} & {
        built_in()[name].folder for name in suites()["training"]
    }


@pytest.mark.parametrize(
    ("task", "answer", "value"),
    [
        ("quantizer", [-2.152, -1.344, -0.756, -0.2451, 0.2451, 0.756, 1.344, 2.152], 0.03454),  # Lloyd and Max's
        ("fastest_descent", [step / 40 for step in range(1, 40)], (2 * 17 / 9.81) ** 0.5),  # a straight slope
        ("low_pass_filter", [0.7] + [0] * 20, 0.7),  # the same response at every frequency
        ("pid_control", [0.5, 0.1, 0], 1 / 0.1),  # without overshoot, the integral ends at 1 over its gain
    ],
)
def test_values_from_the_textbooks(task, answer, value):
    # The controller has not quite settled after its 30 seconds.
    assert verifier(task)["verify"](answer) == pytest.approx(value, rel=0.1 if task == "pid_control" else 1e-3)


def test_values_of_plain_strategies():
    portfolio = verifier("portfolio")
    mean, covariance = portfolio["inputs"]()
    assert portfolio["verify"]([3] + [0] * 29) == pytest.approx(mean[0] / covariance[0, 0] ** 0.5)

    tardiness = verifier("tardiness")
    clock = cost = 0
    for duration, due, weight in zip(*tardiness["inputs"](), strict=True):
        clock += duration
        cost += weight * max(clock - due, 0)
    assert tardiness["verify"](list(range(80))) == pytest.approx(cost)

    series = 10 * np.sin(np.arange(400) / 15) + np.random.RandomState(400).normal(size=400)
    as_yesterday = np.mean(np.diff(series, prepend=0) ** 2)
    assert verifier("demand_forecast")["verify"]([1, 0, 0]) == pytest.approx(as_yesterday)

    sold = np.random.RandomState(365).gamma(4, 2.5, 365).cumsum()
    never_ordering = (0.1 * np.maximum(50 - sold, 0).sum() + 5 * (sold[-1] - 50)) / 365
    assert verifier("stock_keeping")["verify"]([-1, 0]) == pytest.approx(never_ordering)
