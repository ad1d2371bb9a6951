"""Turns a reply to a fixed prompt into a scored transition, by the same rules as a search."""

import asyncio
from dataclasses import replace

from eft.identity import digest
from eft.prompts import normalise
from eft.records import Reply, Transition
from eft.sandbox.client import Sandbox
from eft.search.attempt import Attempts
from eft.search.fixed_prompts import FixedPrompt
from eft.search.measurement import Measurer, measure_start
from eft.tasks.task import Evaluation
from eft.terminal import warn


class ReplyScorer:
    """Scores replies to any number of fixed prompts.

    A parent is measured again before its first child, since its recorded score may be another machine's, or the
    luckiest of noisy ones. Only the parents' scores are kept.
    """

    def __init__(self, sandbox: Sandbox) -> None:
        self._failed: dict[str, str] = {}  # the task and the error of each parent that no longer works, by its key
        self._sandbox = sandbox
        self._parents: dict[str, asyncio.Future[Evaluation]] = {}  # by key

    async def transition(self, prompt: FixedPrompt, reply: Reply, number: int) -> Transition:
        """`number` becomes the transition's id and iteration. Its run is the task's name and the prompt's id."""
        proposal = replace(prompt.proposal, iteration=number)
        parent: Evaluation | None = None

        async def evaluate(child: str) -> Evaluation:
            nonlocal parent
            parent = await self._parent(prompt)
            measured = await Measurer(prompt.task, parent, self._sandbox).child(child, proposal.parent.code, parent)
            is_noisy = prompt.task.timed or parent.score_range is not None
            if is_noisy and _parent_key(prompt) in self._failed and measured.error is None:
                return replace(measured, within_noise=True)  # a noisy score from elsewhere shows no gain or loss
            return measured

        attempts = Attempts(prompt.task, prompt.settings, seed=0)
        transition = await attempts.transition(proposal, normalise(reply), evaluate)
        metrics = transition.parent_metrics if parent is None else parent.metrics
        return replace(transition, run=f"{prompt.task.name}/{prompt.id}", parent_metrics=metrics)

    def warn_of_failed_parents(self) -> None:
        if errors := list(self._failed.values()):
            warn(
                f"{len(errors)} parent(s) that worked in their search fail here ({errors[0]}). Their children are "
                "compared with the recorded score, or count as no change where scores are noisy; check that sandbox= "
                "is as it was in the searches."
            )

    async def _parent(self, prompt: FixedPrompt) -> Evaluation:
        key = _parent_key(prompt)
        if key not in self._parents:
            self._parents[key] = asyncio.ensure_future(self._measure_parent(prompt))
        return await self._parents[key]

    async def _measure_parent(self, prompt: FixedPrompt) -> Evaluation:
        """The parent's score here and now. If it fails now, as near a time limit, its recorded score stands."""
        task = prompt.task
        code = prompt.proposal.parent.code
        recorded = prompt.proposal.parent_evaluation
        fresh = await task.evaluate(code, self._sandbox)
        if fresh.error is None:
            if fresh.score == recorded.score and recorded.score_range is None and not task.timed:
                return recorded
            fresh = await measure_start(replace(task, program=code), self._sandbox)
        if fresh.error is not None:
            self._failed[_parent_key(prompt)] = f"{task.name}: {fresh.error}"
            return recorded
        return Evaluation(fresh.metrics, score_range=fresh.score_range)


def _parent_key(prompt: FixedPrompt) -> str:
    return digest(prompt.task.version, prompt.proposal.parent.code)
