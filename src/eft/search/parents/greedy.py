"""Every child comes from the best program so far. Its prompt shows the programs that were best before it."""

from openevolve.database import Program

from eft.config import SearchSettings
from eft.search.parents import Choice


class Chooser:
    def __init__(self, start: Program, settings: SearchSettings, seed: int) -> None:
        self._record_holders = [start]

    def choose(self, iteration: int) -> Choice:
        return Choice(self._record_holders[-1], history=self._record_holders)

    def add(self, parent: Program, child: Program | None) -> None:
        best = self._record_holders[-1]
        if child is not None and child.metrics["combined_score"] > best.metrics["combined_score"]:
            self._record_holders.append(child)
