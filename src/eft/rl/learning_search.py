"""The prompts of test-time RL: one task's search, whose parents are chosen by PUCT from its own rollouts."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean

from eft.config import TestTimeRL
from eft.errors import UserError
from eft.prompts import normalise
from eft.records import Reply, Transition
from eft.rl.actor import Question
from eft.rl.advantages import adaptive_beta, entropic_advantages, rewards
from eft.rl.learning_loop import Assessment
from eft.sandbox.client import Sandbox
from eft.search.attempt import Attempts, Proposal
from eft.search.measurement import Measurer
from eft.search.population import INITIAL_ID, Population
from eft.search.tally import Tally
from eft.tasks.task import Evaluation, Task


@dataclass
class LearningSearch:
    """One seed's search, as a `PromptSource`."""

    config: TestTimeRL
    task: Task
    seed: int
    initial: Evaluation
    sandbox: Sandbox

    def __post_init__(self) -> None:
        settings = self.config.puct_search
        self.attempts = Attempts(self.task, settings, self.seed)
        self.folder = self.config.out / self.attempts.run
        self.tally = Tally(self.task, self.seed, self.initial, self.config.max_new_tokens)
        self.measurer = Measurer(self.task, self.initial, self.sandbox)
        self.mean_rewards: list[float] = []  # by step
        self._population = Population(self.task, self.initial, settings, self.seed, self.attempts)
        self._proposals: list[Proposal] = []  # those of the latest questions
        self._evaluations: dict[tuple[str, str], asyncio.Future[Evaluation]] = {}  # of this step, by parent and code

    @property
    def note(self) -> str:
        return f"best {self.tally.best.value:.6g}"

    def propose(self, step: int) -> list[Proposal]:
        """A proposal for each of the step's parents, numbered as the first of its rollouts."""
        config = self.config
        numbers = range((step - 1) * config.parents, step * config.parents)
        return [
            replace(self._population.propose(number + 1, {}), iteration=number * config.rollouts + 1)
            for number in numbers
        ]

    def questions(self, step: int) -> list[Question]:
        self._proposals = self.propose(step)
        self._evaluations = {}
        too_long = f"even the first prompt of {self.task.name} exceeds model.max_length; try search=short"
        return [
            Question(
                messages=each.request(seed=0).messages,
                numbers=range(each.iteration, each.iteration + self.config.rollouts),
                seed=self.attempts.seed,
                score=partial(self._score, each),
                if_too_long=too_long if each.parent_id == INITIAL_ID else None,
            )
            for each in self._proposals
        ]

    async def _score(self, proposal: Proposal, reply: Reply, number: int) -> Transition:
        """A child that several of a step's replies give is measured once, so that noise cannot rank them."""

        async def evaluate(code: str) -> Evaluation:
            key = (proposal.parent_id, code)
            if key not in self._evaluations:
                measuring = self.measurer.child(code, proposal.parent.code, proposal.parent_evaluation)
                self._evaluations[key] = asyncio.ensure_future(measuring)
            return await self._evaluations[key]

        return await self.attempts.transition(replace(proposal, iteration=number), normalise(reply), evaluate)

    def assess(self, groups: Sequence[Sequence[Transition]], replayed: bool = False) -> Assessment:
        """Add a step's transitions to the population and the tally, and give them their entropic advantages."""
        if [each.parent.code for each in self._proposals] != [group[0].parent_code for group in groups]:
            raise UserError(f"the journal in {self.folder} does not replay; choose another out=")
        for proposal, group in zip(self._proposals, groups, strict=True):
            for transition in group:
                self._population.add(proposal, transition)
                self.tally.add(transition)
        if replayed:
            self.tally.restart_clock()
        scores = [rewards(group) for group in groups]
        self.mean_rewards.append(fmean(map(fmean, scores)))
        betas = {place: adaptive_beta(group) for place, group in enumerate(scores) if len(set(group)) > 1}
        metrics = {
            "best": self.tally.best.value,
            "mean_reward": self.mean_rewards[-1],
            "valid": fmean(each.outcome != "invalid" for group in groups for each in group),
            "betas": list(betas.values()),
        }
        return Assessment({place: entropic_advantages(scores[place], beta) for place, beta in betas.items()}, metrics)
