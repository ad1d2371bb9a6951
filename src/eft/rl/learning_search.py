"""One seed of test-time RL: choose parents, roll out, score, and update the adapter, step after step."""

import asyncio
import json
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean

from accelerate.utils import gather_object

from eft.config import TestTimeRL
from eft.errors import UserError
from eft.llm.mutator import Request
from eft.models import hardware
from eft.models.generation import Chat, Completion, Generator, Prompt
from eft.prompts import normalise
from eft.records import Transition
from eft.rl.advantages import adaptive_beta, entropic_advantages, rewards
from eft.rl.learner import Group, Learner
from eft.rl.vllm_rollouts import ServedGenerator
from eft.runs import append_line, keep_lines
from eft.sandbox.client import Sandbox
from eft.search.attempt import Attempts, Proposal
from eft.search.journal import TRANSITIONS, Journal
from eft.search.measurement import Measurer
from eft.search.population import INITIAL_ID, Population
from eft.search.tally import Tally
from eft.tasks.task import Evaluation, Task
from eft.terminal import Advance, say
from eft.training import resume

METRICS = "metrics.jsonl"


@dataclass(frozen=True)
class Rollouts:
    """The replies to one parent's prompt, as tokens and as scored transitions."""

    prompt: Prompt
    completions: Sequence[Completion]
    transitions: Sequence[Transition]


@dataclass
class LearningSearch:
    """A search whose model learns from each step. Every rank keeps the same population, and rolls out its share."""

    config: TestTimeRL
    task: Task
    seed: int
    initial: Evaluation
    sandbox: Sandbox
    chat: Chat
    generator: Generator | ServedGenerator
    learner: Learner

    def __post_init__(self) -> None:
        settings = self.config.puct_search
        self.attempts = Attempts(self.task, settings, self.seed)
        self.folder = self.config.out / self.attempts.run
        self.tally = Tally(self.task, self.seed, self.initial, self.config.max_new_tokens)
        self.measurer = Measurer(self.task, self.initial, self.sandbox)
        self.mean_rewards: list[float] = []  # by step
        self._population = Population(self.task, self.initial, settings, self.seed, self.attempts)

    async def run(self, advance: Advance) -> None:
        """Take the steps that remain after the last whole checkpoint."""
        config = self.config
        checkpoint = resume.latest(self.folder)
        journal = self._replay(resume.step_of(checkpoint), advance)
        if config.learn:
            self.learner.start(self.seed, checkpoint)
        for step in range(resume.step_of(checkpoint) + 1, config.steps + 1):
            groups, metrics = await self.step(step, advance)
            checkpoint = self.folder / f"checkpoint-{step}"
            with resume.writing(checkpoint, self.learner.placement, keep=1):
                if hardware.rank() == 0:
                    for transition in (each for group in groups for each in group):
                        journal.save(transition)
                    append_line(self.folder / METRICS, json.dumps(metrics))
                    checkpoint.mkdir()
                    if config.learn:
                        self.learner.save(checkpoint)

    def _replay(self, steps: int, advance: Advance) -> Journal:
        """Rebuild the population from the journal's first steps. What a killed run wrote after them is dropped."""
        config = self.config
        per_step = config.parents * config.rollouts
        if hardware.rank() == 0:
            self.folder.mkdir(parents=True, exist_ok=True)
            keep_lines(self.folder / TRANSITIONS, steps * per_step)
            keep_lines(self.folder / METRICS, steps)
        hardware.wait_for_ranks()
        journal = Journal(self.folder)
        if journal.replayed < steps * per_step:
            raise UserError(f"{journal.path} has fewer attempts than checkpoint-{steps} had; choose another out=")
        for step in range(1, steps + 1):
            proposals = self.propose(step)
            groups = [[journal.done.pop(each.iteration + row) for row in range(config.rollouts)] for each in proposals]
            self._record(proposals, groups)
            advance(per_step)
        return journal

    def propose(self, step: int) -> list[Proposal]:
        """A proposal for each of the step's parents, numbered as the first of its rollouts."""
        config = self.config
        numbers = range((step - 1) * config.parents, step * config.parents)
        return [
            replace(self._population.propose(number + 1, {}), iteration=number * config.rollouts + 1)
            for number in numbers
        ]

    async def step(self, step: int, advance: Advance) -> tuple[list[list[Transition]], dict[str, object]]:
        """Take one step. Return every rank's transitions by parent, and the step's line of metrics.jsonl."""
        started = time.perf_counter()
        proposals = self.propose(step)
        if self.config.learn and isinstance(self.generator, ServedGenerator):
            await self.generator.follow(self.learner)
        own_places = range(hardware.rank(), len(proposals), hardware.world_size())
        own = await self._roll_out([proposals[place] for place in own_places], advance)
        groups = sorted(gather_object([list(each.transitions) for each in own]), key=lambda group: int(group[0].id))
        advance((len(proposals) - len(own)) * self.config.rollouts)
        self._record(proposals, groups)

        scores = [rewards(group) for group in groups]
        betas = {place: adaptive_beta(group) for place, group in enumerate(scores) if len(set(group)) > 1}
        metrics: dict[str, object] = {
            "step": step,
            "best": self.tally.best.value,
            "mean_reward": self.mean_rewards[-1],
            "valid": fmean(each.outcome != "invalid" for group in groups for each in group),
            "betas": list(betas.values()),
            "updated": self.config.learn and bool(betas),
        }
        if self.config.learn and betas:
            useful = [
                Group(each.prompt, each.completions, entropic_advantages(scores[place], betas[place]))
                for place, each in zip(own_places, own, strict=True)
                if place in betas
            ]
            metrics |= self.learner.update(useful)
        elif self.config.learn:
            say(f"Seed {self.seed}, step {step}: the rewards within every group are equal, so there is no update.")
        return groups, metrics | {"seconds": time.perf_counter() - started}

    async def _roll_out(self, proposals: Sequence[Proposal], advance: Advance) -> list[Rollouts]:
        """Sample the replies, and score each as it ends. A child that several replies give is scored once."""
        size = self.config.rollouts
        prompts = [self.chat.prompt(Request(each.system, each.user, seed=0).messages) for each in proposals]
        for prompt, proposal in zip(prompts, proposals, strict=True):
            if not prompt.room and proposal.parent_id == INITIAL_ID:
                raise UserError(f"even the first prompt of {self.task.name} exceeds model.max_length; try search=short")
        attempts = [replace(each, iteration=each.iteration + row) for each in proposals for row in range(size)]
        seeds = [self.attempts.seed(each.iteration) for each in attempts]
        evaluations: dict[tuple[str, str], asyncio.Task[Evaluation]] = {}
        completions: dict[int, Completion] = {}
        transitions: dict[int, asyncio.Task[Transition]] = {}

        async def evaluate(proposal: Proposal, code: str) -> Evaluation:
            key = (proposal.parent_id, code)
            if key not in evaluations:
                measuring = self.measurer.child(code, proposal.parent.code, proposal.parent_evaluation)
                evaluations[key] = asyncio.ensure_future(measuring)
            return await evaluations[key]

        repeated_prompts = [each for each in prompts for _ in range(size)]
        async with asyncio.TaskGroup() as scoring, self.sandbox.quiet:  # a timed candidate waits for the last reply
            async for row, completion in self.generator.complete(repeated_prompts, seeds):
                completions[row] = completion
                reply = normalise(self.chat.reply(repeated_prompts[row], completion))
                attempt = self.attempts.transition(attempts[row], reply, partial(evaluate, attempts[row]))
                transitions[row] = scoring.create_task(attempt)
                transitions[row].add_done_callback(lambda _: advance(note=f"best {self.tally.best.value:.6g}"))
        groups = [range(place * size, (place + 1) * size) for place in range(len(prompts))]
        return [
            Rollouts(prompt, [completions[row] for row in rows], [transitions[row].result() for row in rows])
            for prompt, rows in zip(prompts, groups, strict=True)
        ]

    def _record(self, proposals: Sequence[Proposal], groups: Sequence[Sequence[Transition]]) -> None:
        """Add a step's transitions to the population and the tally."""
        if [each.parent.code for each in proposals] != [group[0].parent_code for group in groups]:
            raise UserError(f"the journal in {self.folder} does not replay; choose another out=")
        for proposal, group in zip(proposals, groups, strict=True):
            for transition in group:
                self._population.add(proposal, transition)
                self.tally.add(transition)
        self.mean_rewards.append(fmean(fmean(rewards(group)) for group in groups))
