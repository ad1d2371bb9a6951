"""Scores as measurements with noise: when to repeat one, and which changes to believe."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median_low

from eft.edits import same_program
from eft.identity import digest
from eft.records import Transition
from eft.sandbox.client import Sandbox
from eft.tasks.task import Evaluation, Task

_TO_FIND_NOISE = 5  # measurements of a starting program; a score that is a coin's toss shows in 15 tries of 16
_TO_REPORT = 8  # measurements of a noisy program that stand for it
# If two programs are alike, the chance that all four scores of one exceed all four of the other is 1 in 70.
_TO_LABEL = 4
_CLEAR_GAP = 3  # a gap of this many times the noise needs only two measurements of each
_MAX_LOSSES = 9  # of the 8 × 8 pairs; Mann and Whitney's test at 1%


@dataclass(frozen=True)
class Remeasured:
    """A search's result on a noisy task, from measurements that played no part in choosing it."""

    start: Evaluation
    best: Evaluation | None  # None unless it clearly beats the start
    start_values: list[float]


async def measure_start(task: Task, sandbox: Sandbox, first: Evaluation | None = None) -> Evaluation:
    """Evaluate the starting program, often enough to know whether its score is noisy. `first` is one made already."""
    first = first or await task.evaluate(task.program, sandbox)
    if first.error is not None:
        return first

    async def repeat(times: int) -> list[Evaluation]:
        return _working(await asyncio.gather(*(task.evaluate(task.program, sandbox) for _ in range(times))))

    if task.timed:
        return _typical([first, *await repeat(_TO_REPORT - 1)])
    evaluations = [first, *await repeat(_TO_FIND_NOISE - 1)]
    if _typical(evaluations).score_range:
        evaluations += await repeat(_TO_REPORT - _TO_FIND_NOISE)
    return _typical(evaluations)


class Measurer:
    """Evaluates one task's programs, and repeats a measurement wherever noise could pass for a change.

    On a task that repeats, a program that any search of the command has scored is not run again.
    """

    def __init__(self, task: Task, start: Evaluation, sandbox: Sandbox) -> None:
        self._task = task
        self._sandbox = sandbox
        self._noisy_task = task.timed or start.score_range is not None
        self._start_noise = _width(start.score_range or [0])
        if not self._noisy_task:
            sandbox.scores.put(self._key(task.program), [start, start])

    def remember(self, transition: Transition) -> None:
        """Take in an attempt of an earlier run of the command."""
        code = transition.child_code
        is_noisy = self._noisy_task or transition.score_range or transition.within_noise
        if code is None or code == transition.parent_code or is_noisy:
            return
        key = self._key(code)
        times = 2 if transition.outcome == "imp" else 1  # a gain has been confirmed
        if len(self._sandbox.scores.get(key) or ()) < times:
            self._sandbox.scores.put(key, [Evaluation.of_child(transition)] * times)

    async def child(self, code: str, parent_code: str, parent: Evaluation) -> Evaluation:
        """Evaluate a child, and say whether its score differs from its parent's by more than noise."""
        noisy = self._noisy_task or parent.score_range is not None
        evaluations = [await (self._evaluate(code) if noisy else self._recall(code, 0))]
        if noisy and evaluations[0].error is None and parent.error is None and same_program(parent_code, code):
            return replace(parent, feedback=evaluations[0].feedback, drawing=evaluations[0].drawing, within_noise=True)
        if evaluations[0].error is not None or not (noisy or evaluations[0].beats(parent)):
            return evaluations[0]
        if not noisy or parent.error is not None:
            # The edit may have brought noise with it.
            evaluations.append(await (self._evaluate(code) if noisy else self._recall(code, 1)))
            if evaluations[1].error is not None:
                return evaluations[1]
            if parent.error is not None or evaluations[0].score == evaluations[1].score:
                return _typical(evaluations)
        return await self._against_parent(code, evaluations, parent_code, parent)

    async def _against_parent(
        self, code: str, evaluations: list[Evaluation], parent_code: str, parent: Evaluation
    ) -> Evaluation:
        """Measure parent and child in turn, until their scores overlap or it is clear that they will not."""
        parent_scores = [parent.score, *(parent.score_range or ())]
        pairs = 1
        while True:
            scores = [each.score for each in evaluations]
            gap = max(min(scores) - max(parent_scores), min(parent_scores) - max(scores))
            if gap <= 0:
                child = _typical(evaluations)
                # One measurement has no range of its own, so it keeps the parent's.
                score_range = child.score_range or (min(parent_scores), max(parent_scores))
                return replace(child, score_range=score_range, within_noise=True)
            noise = max(_width(scores) + _width(parent_scores), self._start_noise)
            if pairs == _TO_LABEL or (pairs > 1 and gap > _CLEAR_GAP * noise):
                return _typical(evaluations)
            parent_scores += [each.score for each in _working([await self._evaluate(parent_code)])]
            evaluations.append(await self._evaluate(code))
            if evaluations[-1].error is not None:
                return evaluations[-1]  # a program that fails now and then does not work
            pairs += 1

    async def afresh(self, code: str, chosen_by: Evaluation) -> Remeasured | None:
        """Measure a search's best program and the starting program anew, in turn. None if neither is noisy."""
        if not (self._noisy_task or chosen_by.score_range):
            return None
        starts = []
        bests = []
        for _ in range(_TO_REPORT):
            starts.append(await self._evaluate(self._task.program))
            if code != self._task.program:
                bests.append(await self._evaluate(code))
        starts = _working(starts)
        if not starts:
            return None
        losses = sum(not best.beats(start) for best in bests for start in starts)
        best = _typical(_working(bests)) if _working(bests) and losses <= _MAX_LOSSES else None
        return Remeasured(_typical(starts), best, [each.value for each in starts if each.value is not None])

    async def _recall(self, code: str, number: int) -> Evaluation:
        """A program's first or second measurement, made now unless it is known. One that has varied is run anew."""
        scores = self._sandbox.scores
        key = self._key(code)
        with self._sandbox.scoring():
            async with scores.lock(key):
                known: list[Evaluation] = scores.get(key) or []
                if number >= len(known):
                    known.append(await self._evaluate(code))
                    scores.put(key, known)
                    return known[-1]
            if (known[0].score, known[0].error) == (known[-1].score, known[-1].error):
                return known[number]
            return await self._evaluate(code)

    def _key(self, code: str) -> str:
        return digest(self._task.name, self._task.version, code)

    async def _evaluate(self, code: str) -> Evaluation:
        return await self._task.evaluate(code, self._sandbox)


def _working(evaluations: Sequence[Evaluation]) -> list[Evaluation]:
    return [each for each in evaluations if each.error is None]


def _typical(evaluations: Sequence[Evaluation]) -> Evaluation:
    """The evaluation with the median score, and the range of all the scores."""
    scores = [each.score for each in evaluations]
    median = evaluations[scores.index(median_low(scores))]
    return replace(median, score_range=(min(scores), max(scores)) if _width(scores) else None)


def _width(scores: Sequence[float]) -> float:
    return max(scores) - min(scores)
