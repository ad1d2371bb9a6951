"""TTT-Discover's archive of programs, and its choice of parents by PUCT."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Self

from eft.config import Puct
from eft.records import Transition
from eft.search.population import INITIAL_ID
from eft.tasks.task import Evaluation


@dataclass(eq=False)
class State:
    id: str  # the attempt that gave it
    code: str
    evaluation: Evaluation
    parent: Self | None = field(default=None, repr=False)
    rollouts: int = 0  # from it and from its descendants
    best_child: float | None = None

    @property
    def value(self) -> float:
        return float(self.evaluation.metrics["combined_score"])

    def lineage(self) -> Iterator["State"]:
        """Itself, and then its ancestors."""
        state: State | None = self
        while state:
            yield state
            state = state.parent


class Archive:
    def __init__(self, program: str, initial: Evaluation, parents: int, settings: Puct) -> None:
        """There is a root for each parent of a step, so that a step always finds as many separate lineages."""
        self._roots = [State(INITIAL_ID, program, initial) for _ in range(parents)]
        self.states, self._settings, self._rollouts = list(self._roots), settings, 0

    def scores(self) -> dict[State, float]:
        """Q + c·scale·P·√(1 + T)/(1 + n), where the prior P falls linearly with the rank of a state's value."""
        values = [state.value for state in self.states if state.parent] or [self._roots[0].value]
        ranked = sorted(self.states, key=lambda state: -state.value)
        weight = self._settings.c * max(max(values) - min(values), 1e-6) * math.sqrt(1 + self._rollouts)
        total = len(ranked) * (len(ranked) + 1) / 2
        return {
            state: (state.value if state.best_child is None else state.best_child)
            + weight * (len(ranked) - rank) / total / (1 + state.rollouts)
            for rank, state in enumerate(ranked)
        }

    def pick(self) -> list[State]:
        """Greedily, passing over the ancestors and descendants of earlier picks."""
        scores, picked, above = self.scores(), list[State](), set[State]()
        for state in sorted(scores, key=lambda state: -scores[state]):
            if state not in above and not any(ancestor in picked for ancestor in state.lineage()):
                picked.append(state)
                above.update(state.lineage())
                if len(picked) == len(self._roots):
                    break
        return picked

    def add(self, parents: Sequence[State], groups: Sequence[Sequence[Transition]]) -> None:
        """One step's rollouts. Each is a visit; only a valid program that is new becomes a state."""
        known = {state.code for state in self.states}
        for parent, group in zip(parents, groups, strict=True):
            self._rollouts += len(group)
            for state in parent.lineage():
                state.rollouts += len(group)
            for transition in group:
                child = State(transition.id, transition.child_code or "", Evaluation.of_child(transition), parent)
                if child.evaluation.value is None:
                    continue
                parent.best_child = child.value if parent.best_child is None else max(parent.best_child, child.value)
                if child.code not in known:
                    known.add(child.code)
                    self.states.append(child)
        self._prune()

    def _prune(self) -> None:
        children: dict[State | None, int] = defaultdict(int)
        kept = list(self._roots)
        for state in sorted(self.states[len(kept) :], key=lambda state: -state.value):
            children[state.parent] += 1
            if children[state.parent] <= self._settings.children and len(kept) < self._settings.states:
                kept.append(state)
        self.states = kept
