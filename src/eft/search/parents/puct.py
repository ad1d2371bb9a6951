"""TTT-Discover's choice of parents: PUCT over an archive of working programs."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

from openevolve.database import Program

from eft.config import SearchSettings
from eft.identity import digest_text
from eft.search.parents import Choice


@dataclass(eq=False)
class _Node:
    program: Program
    parent: Self | None = field(default=None, repr=False)
    visits: int = 0  # attempts from it and from its descendants
    best_child: float | None = None

    @property
    def value(self) -> float:
        return float(self.program.metrics["combined_score"])

    @cached_property
    def code_hash(self) -> int:
        return digest_text(self.program.code)

    def lineage(self) -> Iterator["_Node"]:
        """This node, and then its ancestors."""
        node: _Node | None = self
        while node:
            yield node
            node = node.parent


class Chooser:
    """Attempts that are in flight together get parents from separate lines of descent."""

    def __init__(self, start: Program, settings: SearchSettings, seed: int) -> None:
        self._settings = settings.puct
        # A root for each attempt in flight, so that there are always enough separate lines.
        self._roots = [_Node(replace(start, id=f"root {number}")) for number in range(settings.in_flight)]
        self._archive = list(self._roots)
        self._known_code = {self._roots[0].code_hash}
        self._chosen: dict[str, _Node] = {}  # by program id; a parent may be pruned before its child arrives
        self._busy: list[_Node] = []  # parents whose attempts have no result yet
        self._visits = 0

    def choose(self, iteration: int) -> Choice:
        self._prune()
        scores = self._scores()
        above_busy = {ancestor for node in self._busy for ancestor in node.lineage()}
        free = (
            node
            for node in sorted(scores, key=lambda node: -scores[node])
            if node not in above_busy and not any(ancestor in self._busy for ancestor in node.lineage())
        )
        node = next(free)
        self._busy.append(node)
        self._chosen[node.program.id] = node
        return Choice(node.program, history=[each.program for each in node.lineage()])

    def add(self, parent: Program, child: Program | None) -> None:
        """Count a visit. Only a working program that is new joins the archive."""
        node = self._chosen[parent.id]
        if node in self._busy:
            self._busy.remove(node)
        self._visits += 1
        for each in node.lineage():
            each.visits += 1
        if child is None or "error" in child.metrics:
            return
        new = _Node(child, node)
        node.best_child = new.value if node.best_child is None else max(node.best_child, new.value)
        if new.code_hash not in self._known_code:
            self._known_code.add(new.code_hash)
            self._archive.append(new)

    def _scores(self) -> dict[_Node, float]:
        """Q + c·scale·P·√(1 + T)/(1 + n), where the prior P falls linearly with the rank of a node's value."""
        values = [node.value for node in self._archive if node.parent] or [self._roots[0].value]
        scale = max(max(values) - min(values), 1e-6)
        weight = self._settings.c * scale * math.sqrt(1 + self._visits)
        ranked = sorted(self._archive, key=lambda node: -node.value)
        total = len(ranked) * (len(ranked) + 1) / 2
        return {
            node: (node.value if node.best_child is None else node.best_child)
            + weight * (len(ranked) - rank) / total / (1 + node.visits)
            for rank, node in enumerate(ranked)
        }

    def _prune(self) -> None:
        """Keep the roots, each parent's best few children, and no more than `states` in all."""
        children: Counter[_Node | None] = Counter()
        kept = list(self._roots)
        for node in sorted(self._archive[len(kept) :], key=lambda node: -node.value):
            children[node.parent] += 1
            if children[node.parent] <= self._settings.children and len(kept) < self._settings.states:
                kept.append(node)
        self._archive = kept
        self._known_code = {node.code_hash for node in kept}
