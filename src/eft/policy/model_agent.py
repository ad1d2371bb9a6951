"""A model as the agent: the search loop, paying for each child in episodes."""

import re
from collections.abc import Mapping
from dataclasses import replace
from statistics import fmean
from typing import Self

from eft.config import PolicyConfig
from eft.errors import UserError
from eft.policy.ledger import Ledger, Submission
from eft.records import Reply
from eft.search.attempt import Proposal
from eft.search.loop import SearchLoop
from eft.tasks.gym.environments import as_files, evaluation, score_after
from eft.tasks.task import Evaluation

_ASKS = re.compile(r"^\W*EPISODES\W+(\d{1,6})\W*$", re.MULTILINE)


class PolicyLoop(SearchLoop):
    """A search whose children are policies, each charged to a ledger.

    Every submission plays the first training cases, so any two have episodes in common to be compared on.
    """

    def __init__(self, ledger: Ledger, initial: Evaluation, config: PolicyConfig) -> None:
        super().__init__(ledger.task, ledger.seed, initial, config, ledger.sandbox)
        self._ledger = ledger
        self._episodes = config.episodes
        self._initial = initial
        self.at_once = 1  # what a reply may spend depends on the one before

    @classmethod
    async def start(cls, ledger: Ledger, config: PolicyConfig) -> Self:
        """Submit the starter policy. The first prompt shows its episodes, so they are charged like any others."""
        if not ledger.submissions:
            cases = range(min(config.episodes, config.budget))
            await ledger.submit(as_files(ledger.task.program), cases, parent=None, attempt=0)
        initial = evaluation(ledger.submissions[0].played)
        if initial.error is not None:
            raise UserError(f"the starter policy of {ledger.task.name} fails: {initial.error}")
        return cls(ledger, initial, config)

    def continues(self, iteration: int) -> bool:
        return super().continues(iteration) and self._left(iteration) > 0

    def notes(self, iteration: int) -> Mapping[str, str]:
        left = self._left(iteration)
        latest = self._before(iteration)[-1]
        budget = (
            f"{left} episodes are left. Your program will be tried on {min(self._episodes, left)}; "
            "for another number, add a line such as EPISODES: 2"
        )
        error = evaluation(latest.played).error
        return {"budget": budget} | ({"your last program failed": error} if error else {})

    async def evaluate(self, proposal: Proposal, reply: Reply, child: str) -> Evaluation:
        by_attempt = {submission.attempt: submission for submission in self._ledger.submissions}
        parent = by_attempt[int(proposal.parent_id)]
        submission = by_attempt.get(proposal.iteration)
        if submission is None:  # else it was played just before a kill
            asked = _ASKS.findall(reply.content)
            cases = range(min(max(int(asked[-1]), 1) if asked else self._episodes, self._ledger.left))
            submission = await self._ledger.submit(as_files(child), cases, parent.index, proposal.iteration)
        result = evaluation(submission.played)
        score = proposal.parent.metrics["combined_score"]
        if not (score and parent.played.returns):  # a repair is measured against the starter
            parent = by_attempt[0]
            score = self._initial.metrics["combined_score"]
        pairs = list(zip(submission.played.returns or [], parent.played.returns or [], strict=False))
        if not pairs:
            return result
        gain = fmean(new - old for new, old in pairs)
        compared = {"against its parent": f"{gain:+.4g} in mean return, on the {len(pairs)} episodes that both played"}
        metrics = {**result.metrics, "combined_score": score_after(gain, score)}
        return replace(result, metrics=metrics, feedback={**result.feedback, **compared})

    def _before(self, iteration: int) -> list[Submission]:
        """The submissions made before this attempt. On a resume, the ledger also holds later ones."""
        return [submission for submission in self._ledger.submissions if (submission.attempt or 0) < iteration]

    def _left(self, iteration: int) -> int:
        return self._ledger.budget - sum(len(submission.cases) for submission in self._before(iteration))
