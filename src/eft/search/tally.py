"""What one search has found so far."""

from collections import Counter
from pathlib import Path
from time import monotonic

from eft.edits import History, Shape, shape
from eft.identity import digest_text
from eft.llm.token_cap import prompt_bound, tokens_to_charge
from eft.records import Transition
from eft.runs import write_text
from eft.search.failures import failure_reason
from eft.search.measurement import Measurer
from eft.search.results import AttemptCounts, SearchResult
from eft.tasks.task import SUFFIXES, Evaluation, Task


class Tally:
    """Counts a search's transitions as they come, and keeps its best program."""

    def __init__(self, task: Task, seed: int, initial: Evaluation, max_new_tokens: int) -> None:
        self.best = initial
        self.refused = 0  # prompts that went unanswered
        self.first_refusal: str | None = None
        self.charged_tokens = 0
        self._task = task
        self._seed = seed
        self._initial = initial
        self._max_new_tokens = max_new_tokens
        self._out_of_context = 0
        self._start_values: list[float] | None = None
        self._best_code = task.program
        self._best_id = ""
        self._written_id: str | None = None  # of the program that is in best.py
        self._outcomes: Counter[str] = Counter()
        self._failures: Counter[str] = Counter()
        self._prompt_tokens = 0
        self._completion_tokens = 0
        self._curve: list[float | None] = []
        self._parents: dict[str, str] = {}
        self._history = History()
        self._shapes: dict[int, Shape] = {}  # by the hash of a program, since parsing it is slow
        self.restart_clock()

    @property
    def attempts(self) -> int:
        return len(self._curve)

    @property
    def has_improved(self) -> bool:
        return bool(self._best_id)

    @property
    def rate(self) -> float | None:
        """Attempts per second since the clock was started."""
        made = self.attempts - self._attempts_at_start
        return made / (monotonic() - self._clock_start) if made else None

    def restart_clock(self) -> None:
        """Leave the attempts so far out of the rate, since they were only replayed."""
        self._clock_start = monotonic()
        self._attempts_at_start = self.attempts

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
            self.refused += 1
            self.first_refusal = self.first_refusal or transition.error
        if reason := failure_reason(transition):
            self._failures[reason] += 1
        self.charged_tokens += tokens_to_charge(reply, prompt_bound(transition), self._max_new_tokens)
        if reply.was_cut_by_the_context(self._max_new_tokens):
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
        """Write the best program, unless it is the one that was written last."""
        if self._written_id != self._best_id:
            write_text(self.best_file(folder), self._best_code.encode(errors="replace").decode())
            self._written_id = self._best_id

    def best_file(self, folder: Path) -> Path:
        return folder / f"best{SUFFIXES.get(self._task.language, '.txt')}"

    def result(self) -> SearchResult:
        assert self._initial.value is not None
        return SearchResult(
            task=self._task.name,
            seed=self._seed,
            attempts=self.attempts,
            best=self.best.value,
            initial=self._initial.value,
            curve=list(self._curve),
            edits={edit: dict(counts) for edit, counts in self._history.counts.items()},
            start_values=self._start_values,
            outcomes=AttemptCounts(**self._outcomes),
            failures=dict(self._failures.most_common()),
            refused=self.refused,
            out_of_context=self._out_of_context,
            prompt_tokens=self._prompt_tokens,
            completion_tokens=self._completion_tokens,
            lineage=self.lineage(self._best_id),
            drawing=self.best.drawing,
        )

    def _shape(self, code: str) -> Shape:
        if (key := digest_text(code)) not in self._shapes:
            self._shapes[key] = shape({"program.py": code.encode(errors="replace")})
        return self._shapes[key]
