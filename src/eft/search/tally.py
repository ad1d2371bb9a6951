"""What one search has found so far, as it goes into results.json."""

from collections import Counter
from typing import Any

from eft.records import Transition
from eft.tasks.task import Evaluation


class Tally:
    def __init__(self, program: str, initial: Evaluation) -> None:
        self.best_code, self._initial, self._best, self._best_id = program, initial, initial, ""
        self._outcomes: Counter[str] = Counter()
        self._tokens: Counter[str] = Counter()
        self._curve: list[float | None] = []
        self._parents: dict[str, str] = {}

    def add(self, transition: Transition, evaluation: Evaluation) -> None:
        if transition.child_code is not None and evaluation.beats(self._best):
            self.best_code, self._best, self._best_id = transition.child_code, evaluation, transition.id
        self._outcomes["invalid" if evaluation.value is None else transition.label()] += 1
        self._tokens["prompt_tokens"] += transition.reply.prompt_tokens or 0
        self._tokens["completion_tokens"] += transition.reply.completion_tokens or 0
        self._curve.append(self._best.value)
        self._parents[transition.id] = transition.parent_id or ""

    def result(self) -> dict[str, Any]:
        lineage, current = [], self._best_id
        while current in self._parents:
            lineage.append(int(current))
            current = self._parents[current]
        return {
            "attempts": len(self._curve),
            "best": self._best.value,
            "initial": self._initial.value,
            "outcomes": {name: self._outcomes[name] for name in ("imp", "nc", "reg", "invalid")},
            **self._tokens,
            "curve": self._curve,
            "lineage": lineage[::-1],
            "drawing": self._best.drawing,
        }
