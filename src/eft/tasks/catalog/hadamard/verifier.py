from typing import Any

from eft.tasks.checks import integers, require, solution

ORDER = 29
BOUND = 342 * 7**12 * 2**28  # the paper's values are fractions of this


def verify(answer: Any) -> float:
    matrix = integers(solution(answer, 2), (ORDER, ORDER), "the matrix", -1, 1)
    require(matrix.all(), "every entry must be +1 or -1")
    return _absolute_determinant(matrix.tolist()) / BOUND


def _absolute_determinant(rows: list[list[int]]) -> int:
    """Bareiss elimination, which stays in whole numbers."""
    previous = 1
    while rows:
        rows.sort(key=lambda row: row[0] == 0)
        (pivot, *top), *rest = rows
        if pivot == 0:
            return 0
        rows = [[(pivot * x - row[0] * y) // previous for x, y in zip(row[1:], top, strict=True)] for row in rest]
        previous = pivot
    return abs(previous)
