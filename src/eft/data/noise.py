"""How noisy a task's scores are, as far as other people's logs show it: by the programs that were scored twice."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from statistics import median

_MEDIANS_IN_THE_BAND = 4.5  # three standard deviations of normal noise; a median is not moved by a stray time-out
_FEWEST_REPEATS = 3


@dataclass(frozen=True, slots=True)
class Scores:
    """The scores of a working parent and its working child."""

    parent: float
    child: float
    child_program: int | None  # a hash of its code
    unchanged: bool  # apart from comments

    @property
    def change(self) -> float:
        return _relative_change(self.parent, self.child)


def noise_band(scores_by_run: Iterable[tuple[str, Scores]]) -> float:
    """The relative change in one task's score that noise explains. 0 if too few programs were scored twice."""
    changes = []
    repeats = defaultdict(list)
    for run, scores in scores_by_run:
        if scores.unchanged:
            changes.append(scores.change)
        elif scores.child_program is not None:
            repeats[run, scores.child_program].append(scores.child)
    changes += [_relative_change(*pair) for measured in repeats.values() for pair in pairwise(measured)]
    return _MEDIANS_IN_THE_BAND * median(changes) if len(changes) >= _FEWEST_REPEATS else 0.0


def _relative_change(before: float, after: float) -> float:
    return 0.0 if before == after else abs(after - before) / max(abs(before), abs(after))
