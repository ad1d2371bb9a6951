import math
from pathlib import Path

import numpy as np

from eft.sandbox.cell import Cell
from eft.sandbox.job import Invalid
from eft.tasks import cpp
from eft.tasks.checks import Integers, distinct, integers, require

SECONDS = 2
MEMORY = 1 << 30
CASES = 150  # the paper's figures are totals over this many


def judge(cell: Cell, contest: str, files: list[Path]) -> float:
    binary = cpp.build(cell, cell.job.files[cpp.SOURCE], "gnu++20")
    score = {"ahc039": score_net, "ahc058": score_apples}[contest]
    total = 0
    for case in files:
        output = cpp.run_case(cell, binary, case, SECONDS, MEMORY).read_bytes()
        try:
            answer = [int(word) for line in output.splitlines() if not line.startswith(b"#") for word in line.split()]
        except ValueError:
            raise Invalid("print whole numbers only") from None
        total += score([int(word) for word in case.read_text(encoding="utf-8-sig").split()], answer)
    return total * CASES / len(files)


def score_net(case: list[int], answer: list[int]) -> int:
    start = 0
    polygon = []
    while start < len(answer):  # of several nets, the last counts
        require(4 <= answer[start] <= 1000, "a net has 4 to 1000 vertices")
        polygon = answer[start + 1 : start + 1 + 2 * answer[start]]
        start = start + 1 + 2 * answer[start]
    require(polygon and start == len(answer), "print m and then m points")
    ends = distinct(integers(polygon, (None,), "the coordinates", 0, 100_000).reshape(-1, 2), "the vertices")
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


def score_apples(case: list[int], answer: list[int]) -> int:
    ids, levels, turns, apples, *rest = case
    yields = rest[:ids]
    costs = rest[ids:]
    words = iter(answer)
    # Both lists go level by level.
    counts = [1] * (ids * levels)
    powers = [0] * (ids * levels)
    for _ in range(turns):
        level = next(words, None)
        if level != -1:
            kind = next(words, None)
            if level is None or kind is None or not (0 <= level < levels and 0 <= kind < ids):
                raise Invalid(f"print -1 or a machine's level and id, for each of {turns} turns")
            machine = level * ids + kind
            powers[machine] += 1
            apples -= costs[machine] * powers[machine]
            require(apples >= 0, "an upgrade costs more apples than there are")
        apples += sum(a * b * p for a, b, p in zip(yields, counts, powers, strict=False))
        for machine in range(ids, ids * levels):
            counts[machine - ids] += counts[machine] * powers[machine]
    require(next(words, None) is None, f"there are only {turns} turns")
    return round(1e5 * math.log2(apples)) if apples else 0
