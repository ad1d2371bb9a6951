import csv
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise, permutations
from os.path import commonprefix
from pathlib import Path
from statistics import fmean
from typing import Any

from eft.sandbox.cell import Cell
from eft.tasks.checks import require

Rows = Sequence[Sequence[str]]

MERGES = {
    "movies.csv": ["movieinfo movietitle rottentomatoeslink"],
    "beer.csv": ["beer/beerId beer/name"],
    "BIRD.csv": ["PostId Body"],
    "PDMX.csv": ["path metadata", "hasmetadata isofficial isuserpublisher isdraft hasannotations subsetall"],
    "products.csv": ["product_title parent_asin"],
}
SLOWEST = 12  # seconds, from which speed earns nothing


def judge(cell: Cell, files: list[Path]) -> float:
    worker = cell.worker()
    worker.load(cell.job.files, cell.job.entry)
    csv.field_size_limit(2**31 - 1)
    rates = []
    times = []
    for name, path in {path.name: path for path in files}.items():
        with path.open(encoding="utf-8-sig", newline="") as file:
            columns, *rows = filter(None, csv.reader(file))
        merges = [group.split() for group in MERGES[name] if set(group.split()) <= set(columns)]
        answer, seconds = worker.call(columns, rows, merges)
        check(answer, rows, [[columns.index(column) for column in group] for group in merges])
        rates.append(hit_rate(answer))
        times.append(seconds)
    return 0.95 * fmean(rates) + 0.05 * max(1 - fmean(times) / SLOWEST, 0)


def check(answer: Any, rows: Rows, merges: list[list[int]]) -> None:
    is_table = isinstance(answer, list) and all(
        isinstance(row, list) and set(map(type, row)) <= {str} for row in answer
    )
    require(is_table and len(answer) == len(rows), "the table must keep its rows")
    cells = Counter(text for row in answer for text in row)
    given = _contents(answer)
    joined = [order for group in merges if (order := _joined_order(group, rows, cells))]
    require(
        any(given == _contents(_merged(row, form) for row in rows) for form in ([], joined)), "a row's cells changed"
    )


def _joined_order(group: list[int], rows: Rows, cells: Counter[str]) -> list[int]:
    """An order in which the answer's `cells` hold this group of columns joined, or none."""
    values = Counter(tuple(row[place] for place in group) for row in rows)
    for order in permutations(range(len(group))):
        if all(cells["".join(value[n] for n in order)] >= count for value, count in values.items() if any(value)):
            return [group[n] for n in order]
    return []


def hit_rate(rows: Rows) -> float:
    """The characters that a trie of the rows saves, which are those that sorted neighbours share."""
    texts = sorted(map("".join, rows))
    return sum(len(commonprefix(pair)) for pair in pairwise(texts)) / max(sum(map(len, texts)), 1)  # noqa: RUF071


def _merged(row: Sequence[str], groups: list[list[int]]) -> list[str]:
    taken = {place for group in groups for place in group}
    joined = ["".join(row[place] for place in group) for group in groups]
    return joined + [text for place, text in enumerate(row) if place not in taken]


def _contents(rows: Iterable[Sequence[str]]) -> Counter[tuple[str, ...]]:
    return Counter(tuple(sorted(filter(None, row))) for row in rows)
