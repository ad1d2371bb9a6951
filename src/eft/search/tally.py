"""What one search has found so far, as it goes into results.json."""

from collections import Counter
from pathlib import Path
from typing import Any

from eft.edits import History, Shape, shape
from eft.identity import digest
from eft.records import Transition
from eft.runs import write_text
from eft.search.measurement import Measurer
from eft.tasks.task import SUFFIXES, Evaluation, Task


class Tally:
    def __init__(self, task: Task, seed: int, initial: Evaluation) -> None:
        self._task, self._seed, self._initial = task, seed, initial
        self.best, self._best_code, self._best_id = initial, task.program, ""
        self._outcomes: Counter[str] = Counter()
        self._tokens: Counter[str] = Counter()
        self._curve: list[float | None] = []
        self._parents: dict[str, str] = {}
        self._history, self._shapes = History(), dict[str, Shape]()
        self._start_values: list[float] | None = None

    def add(self, transition: Transition) -> None:
        evaluation, parent, child = Evaluation.of_child(transition), transition.parent_code, transition.child_code
        outcome = transition.outcome
        if child is not None and evaluation.beats(self.best):
            self.best, self._best_code, self._best_id = evaluation, child, transition.id
        if parent is not None and child is not None and self._task.language == "python":
            self._history.add(self._shape(parent), self._shape(child), outcome == "imp")
        self._outcomes[outcome] += 1
        self._tokens["prompt_tokens"] += transition.reply.prompt_tokens or 0
        self._tokens["completion_tokens"] += transition.reply.completion_tokens or 0
        self._curve.append(self.best.value)
        self._parents[transition.id] = transition.parent_id or ""

    async def measure_afresh(self, measurer: Measurer) -> None:
        """Replace a noisy best score, which was chosen for being high. Without a clear gain, the best is the start."""
        fresh = await measurer.afresh(self._best_code, self.best)
        if fresh is None:
            return
        self._initial = fresh.start
        self._start_values = fresh.start_values
        self.best = fresh.best or fresh.start
        if fresh.best is None:
            self._best_code = self._task.program
            self._best_id = ""
        # No point of the curve may be better than the result, or worse than the start.
        low, high = sorted([self._initial.value or 0.0, self.best.value or 0.0])
        self._curve = [min(max(value or 0.0, low), high) for value in self._curve]
        self._curve[-1] = self.best.value

    def lineage(self, current: str) -> list[int]:
        """The attempts that led to this one."""
        attempts = []
        while current in self._parents:
            attempts.append(int(current))
            current = self._parents[current]
        return attempts[::-1]

    def write_best(self, folder: Path) -> None:
        write_text(folder / f"best{SUFFIXES.get(self._task.language, '.txt')}", self._best_code)

    def result(self) -> dict[str, Any]:
        return {
            "task": self._task.name,
            "seed": self._seed,
            "attempts": len(self._curve),
            "best": self.best.value,
            "initial": self._initial.value,
            "start_values": self._start_values,
            "outcomes": {name: self._outcomes[name] for name in ("imp", "nc", "reg", "invalid")},
            **self._tokens,
            "edits": self._history.counts,
            "curve": self._curve,
            "lineage": self.lineage(self._best_id),
            "drawing": self.best.drawing,
        }

    def _shape(self, code: str) -> Shape:
        if (key := digest(code)) not in self._shapes:
            self._shapes[key] = shape({"program.py": code.encode(errors="replace")})
        return self._shapes[key]
