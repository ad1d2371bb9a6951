"""Judges the AtCoder heuristic contests. It accepts and scores what their own testers do, but for an empty net."""

import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import cast

import numpy as np

from eft.sandbox.cell import Cell
from eft.sandbox.job import Invalid
from eft.tasks import cpp
from eft.tasks.checks import Integers, distinct, require

SECONDS = 2
MEMORY = 1 << 30
CASES = 150  # the paper's figures are totals over this many


def judge(cell: Cell, contest: str, files: list[Path]) -> float:
    binary = cpp.build(cell, cast(str, cell.job.files[cpp.SOURCE]), "gnu++20")
    total = 0
    for case in files:
        output = cpp.run_case(cell, binary, case, SECONDS, MEMORY).read_bytes()
        total += score_case(contest, case.read_text(encoding="utf-8-sig"), output)
    return total * CASES / len(files)


def score_case(contest: str, case: str, output: bytes) -> int:
    given = [int(word) for word in case.split()]
    if contest == "ahc039":
        return score_net(given, _whole_numbers(output))
    lines = (line.strip() for line in output.split(b"\n"))
    return score_apples(given, (_whole_numbers(line) for line in lines if line and not line.startswith(b"#")))


def _whole_numbers(text: bytes) -> list[int]:
    words = text.split()
    require(all(re.fullmatch(rb"[-+]?\d{1,18}", word) for word in words), "print whole numbers only")
    return [int(word) for word in words]


def score_net(case: list[int], answer: list[int]) -> int:
    start = 0
    polygon = []
    while start < len(answer):  # of several nets, the last counts
        require(4 <= answer[start] <= 1000, "a net has 4 to 1000 vertices")
        polygon = answer[start + 1 : start + 1 + 2 * answer[start]]
        start = start + 1 + 2 * answer[start]
    require(polygon and start == len(answer), "print m and then m points")
    require(all(0 <= number <= 100_000 for number in answer), "the coordinates are from 0 to 100000")
    ends = distinct(np.array(polygon).reshape(-1, 2), "the vertices")
    edges = np.roll(ends, -1, axis=0) - ends
    require((edges == 0).any(axis=1).all(), "an edge is not parallel to an axis")
    require(np.abs(edges).sum() <= 400_000, "the net is too long")
    low = np.minimum(ends, ends + edges)
    high = np.maximum(ends, ends + edges)
    # Each edge touches itself and its two neighbours, and none may double back along the one before.
    touches = ((low[:, None] <= high) & (high[:, None] >= low)).all(axis=2).sum(axis=1)
    require((touches == 3).all() and ((edges * np.roll(edges, 1, axis=0)) >= 0).all(), "the net touches itself")
    caught = _inside(np.array(case[1:]).reshape(-1, 2), low, high)
    return max(0, int(caught[: case[0]].sum() - caught[case[0] :].sum()) + 1)


def _inside(points: Integers, low: Integers, high: Integers) -> Integers:
    x = points[:, :1]
    y = points[:, 1:]
    on_edge = ((low[:, 0] <= x) & (x <= high[:, 0]) & (low[:, 1] <= y) & (y <= high[:, 1])).any(axis=1)
    crossings = ((x < low[:, 0]) & (low[:, 1] <= y) & (y < high[:, 1])).sum(axis=1)
    return np.asarray(on_edge | (crossings % 2 == 1), dtype=np.int64)


def score_apples(case: list[int], lines: Iterable[list[int]]) -> int:
    """Each turn is one line. Whatever follows the last turn is not read."""
    ids, levels, turns, apples, *rest = case
    yields = rest[:ids]
    costs = rest[ids:]
    actions = iter(lines)
    # Both lists go level by level.
    counts = [1] * (ids * levels)
    powers = [0] * (ids * levels)
    for _ in range(turns):
        action = next(actions, [])
        if action != [-1]:
            if len(action) != 2 or not (0 <= action[0] < levels and 0 <= action[1] < ids):
                raise Invalid(f"print a line with -1 or a machine's level and id, for each of {turns} turns")
            level, kind = action
            machine = level * ids + kind
            powers[machine] += 1
            apples -= costs[machine] * powers[machine]
            require(apples >= 0, "an upgrade costs more apples than there are")
        apples += sum(a * b * p for a, b, p in zip(yields, counts, powers, strict=False))
        for machine in range(ids, ids * levels):
            counts[machine - ids] += counts[machine] * powers[machine]
    return round(1e5 * math.log2(apples)) if apples else 0
