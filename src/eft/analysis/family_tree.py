"""A search's family tree: each attempt hangs one generation below its parent."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from eft.analysis.attempts import AttemptSummary
from eft.analysis.axes import Axis, Frame

OUTCOMES = {"invalid": "invalid", "reg": "Reg", "nc": "NC", "imp": "Imp"}  # the last is drawn on top
_MOST_ATTEMPTS = 300
_INDENT = 0.02  # of the width, which keeps the root clear of its label


@dataclass(frozen=True)
class FamilyTree:
    """The data of SVG paths, with attempts along x and generations down y."""

    frame: Frame
    edges: str
    dots: dict[str, str]  # by outcome
    lineage: str
    lineage_dots: str
    every: int  # beside the lineage, only one attempt in so many is drawn


def family_tree(attempts: Sequence[AttemptSummary], lineage: Sequence[int]) -> FamilyTree:
    generation = {0: 0}
    for attempt in attempts:
        generation[attempt.number] = generation.get(attempt.parent, 0) + 1
    frame = Frame(Axis(-_INDENT * len(attempts), len(attempts), "count"), Axis.around(generation.values(), "count"))
    every = math.ceil(len(attempts) / _MOST_ATTEMPTS)
    drawn = [attempt for attempt in attempts if attempt.number % every == 0 or attempt.number in lineage]

    def points(numbers: Sequence[int]) -> tuple[Sequence[int], list[int]]:
        return numbers, [generation.get(number, 0) for number in numbers]

    return FamilyTree(
        frame=frame,
        edges="".join(frame.line(*points([attempt.parent, attempt.number])) for attempt in drawn),
        dots={
            outcome: frame.dots(*points([attempt.number for attempt in drawn if attempt.outcome == outcome]))
            for outcome in OUTCOMES
        },
        lineage=frame.line(*points([0, *lineage])),
        lineage_dots=frame.dots(*points([0, *lineage])),
        every=every,
    )
