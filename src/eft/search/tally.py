"""What one search has found so far."""

from collections import Counter
from pathlib import Path

from eft.edits import History, Shape, shape
from eft.identity import digest
from eft.records import Transition
from eft.runs import write_text
from eft.search.measurement import Measurer
from eft.search.results import AttemptCounts, SearchResult
from eft.tasks.task import SUFFIXES, Evaluation, Task


class Tally:
    """Counts a search's transitions as they come, and keeps its best program."""

    def __init__(self, task: Task, seed: int, initial: Evaluation, max_new_tokens: int) -> None:
        self.best = initial
        self.refusals: list[str] = []  # the reason for each prompt that went unanswered
        self._task = task
        self._seed = seed
        self._initial = initial
        self._max_new_tokens = max_new_tokens
        self._out_of_context = 0
        self._start_values: list[float] | None = None
        self._best_code = task.program
        self._best_id = ""
        self._outcomes: Counter[str] = Counter()
        self._prompt_tokens = 0
        self._completion_tokens = 0
        self._curve: list[float | None] = []
        self._parents: dict[str, str] = {}
        self._history = History()
        self._shapes: dict[str, Shape] = {}  # by the hash of a program, since parsing it is slow

    @property
    def attempts(self) -> int:
        return len(self._curve)

    def add(self, transition: Transition) -> None:
        evaluation = Evaluation.of_child(transition)
        parent = transition.parent_code
        child = transition.child_code
        outcome = transition.outcome
        if child is not None and evaluation.beats(self.best):
            self.best = evaluation
            self._best_code = child
            self._best_id = transition.id
        if parent is not None and child is not None and self._task.language == "python":
            self._history.add(self._shape(parent), self._shape(child), outcome == "imp")
        reply = transition.reply
        if reply.refused:
            self.refusals.append(transition.error or "")
        if reply.finish_reason == "length" and 0 < (reply.completion_tokens or 0) < self._max_new_tokens:
            self._out_of_context += 1
        self._outcomes[outcome] += 1
        self._prompt_tokens += reply.prompt_tokens or 0
        self._completion_tokens += reply.completion_tokens or 0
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

    def result(self) -> SearchResult:
        assert self._initial.value is not None
        return SearchResult(
            task=self._task.name,
            seed=self._seed,
            attempts=self.attempts,
            best=self.best.value,
            initial=self._initial.value,
            curve=self._curve,
            edits=self._history.counts,
            start_values=self._start_values,
            outcomes=AttemptCounts(**self._outcomes),
            refused=len(self.refusals),
            out_of_context=self._out_of_context,
            prompt_tokens=self._prompt_tokens,
            completion_tokens=self._completion_tokens,
            lineage=self.lineage(self._best_id),
            drawing=self.best.drawing,
        )

    def _shape(self, code: str) -> Shape:
        if (key := digest(code)) not in self._shapes:
            self._shapes[key] = shape({"program.py": code.encode(errors="replace")})
        return self._shapes[key]
