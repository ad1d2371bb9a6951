"""Every child comes from the starting program, with no history: plain sampling, as a baseline for evolution."""

from openevolve.database import Program

from eft.config import SearchSettings
from eft.search.parents import Choice


class Chooser:
    def __init__(self, start: Program, settings: SearchSettings, seed: int) -> None:
        self._start = start

    def choose(self, iteration: int) -> Choice:
        return Choice(self._start, history=[self._start])

    def add(self, parent: Program, child: Program | None) -> None:
        pass
