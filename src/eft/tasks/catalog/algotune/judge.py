"""Times the starting program and the candidate from outside, in turn, on the same fresh problems.

No problem is used twice, so remembering answers gains nothing.
"""

import os
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import psutil
from jinja2 import Template

from eft.sandbox.cell import Cell
from eft.sandbox.job import PROGRAM
from eft.tasks.checks import Floats, floats, require


def _affine(random: np.random.Generator) -> Any:
    angle = random.uniform(-0.5, 0.5)
    scales = random.uniform(0.8, 1.2, 2)
    shear = random.uniform(-0.2, 0.2)
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    matrix = np.column_stack([turn @ [[scales[0], shear], [0, scales[1]]], random.uniform(-10, 10, 2)])
    return {"image": random.uniform(0, 255, (100, 100)), "matrix": matrix}


def _symmetric(random: np.random.Generator) -> Any:
    matrix = random.normal(size=(35, 35))
    return {"A": (matrix + matrix.T) / 2}


def _signals(random: np.random.Generator) -> Any:
    x, y = (random.normal(size=random.integers(125, 256)).tolist() for _ in "xy")
    return {"signal_x": x, "signal_y": y, "mode": str(random.choice(["full", "same", "valid"]))}


def _close_overall(answer: Floats, truth: Floats) -> bool:
    return bool(np.linalg.norm(answer - truth) <= 1e-6 * np.linalg.norm(truth))


# A problem's generator, how many are timed, the answer's key, and its test against the starting program's answer.
KINDS: dict[str, tuple[Callable[[np.random.Generator], Any], int, str | None, Callable[[Floats, Floats], bool]]] = {
    "affine": (_affine, 60, "transformed_image", lambda a, b: np.allclose(a, b, rtol=1e-5, atol=1e-7)),
    "convolve2d": (
        lambda random: (random.normal(size=(150, 150)), random.normal(size=(40, 40))),
        15,
        None,
        _close_overall,
    ),
    "roots": (lambda random: np.poly(random.uniform(-1, 1, 500)).tolist(), 7, None, _close_overall),
    "psd": (_symmetric, 200, "X", lambda a, b: np.allclose(a, b, rtol=1e-5, atol=1e-5)),
    "fft": (_signals, 400, "convolution", lambda a, b: np.allclose(a, b, rtol=1e-6, atol=1e-6)),
}


def judge(cell: Cell, kind: str, about: str) -> float:
    generate, count, key, close = KINDS[kind]
    os.sched_setaffinity(0, [psutil.Process().cpu_num()])  # both on one core, so that neither has a quieter one
    baseline = cell.worker()
    candidate = cell.worker()
    random = np.random.default_rng()  # seeded by the system, and after the forks
    problems = [generate(random) for _ in range(1 + count)]  # the first warms up
    source = Template(Path(__file__).with_name("program.py.jinja").read_text()).render(kind=kind)
    baseline.load({PROGRAM: source}, cell.job.entry)
    candidate.load(cell.job.files, cell.job.entry)
    truths: list[tuple[Any, float]] = []
    answers: list[tuple[Any, float]] = []
    turns = [(baseline, truths), (candidate, answers)]
    for problem in problems:
        turns.reverse()  # whoever goes second finds the problem in the processor's cache
        for worker, results in turns:
            results.append(worker.call(problem))
            worker.pause()
    for (answer, _), (truth, _) in zip(answers, truths, strict=True):
        if key is not None:
            require(isinstance(answer, dict) and key in answer, f"return a dict with {key!r}")
            answer = answer[key]
            truth = truth[key]
        require(close(floats(answer, truth.shape, "the result"), truth), "the result is wrong")
    return median(theirs / ours for (_, theirs), (_, ours) in zip(truths[1:], answers[1:], strict=True))
