"""One seed of test-time RL: choose parents, roll out, score, and update the adapter, step after step."""

import asyncio
import json
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from statistics import fmean

from accelerate.utils import gather_object
from openevolve.database import Program

from eft.config import TestTimeRL
from eft.errors import UserError
from eft.llm.mutator import Request
from eft.models import hardware
from eft.models.generation import Chat, Completion, Generator, Prompt
from eft.prompts import normalise
from eft.records import Transition
from eft.rl.advantages import adaptive_beta, entropic_advantages, rewards
from eft.rl.learner import Group, Learner
from eft.rl.served import ServedGenerator
from eft.runs import append_line, keep_lines
from eft.sandbox.client import Sandbox
from eft.search.attempt import Attempts, Proposal
from eft.search.journal import TRANSITIONS, Journal
from eft.search.measurement import Measurer
from eft.search.population import INITIAL_ID
from eft.search.puct import Archive, State
from eft.search.tally import Tally
from eft.tasks.task import Evaluation, Task
from eft.terminal import Advance, say
from eft.training import resume

METRICS = "metrics.jsonl"


@dataclass(frozen=True)
class Rollouts:
    """One parent's."""

    prompt: Prompt
    completions: Sequence[Completion]
    transitions: Sequence[Transition]


@dataclass
class LearningSearch:
    """Every rank keeps the same archive, and rolls out its own share of the parents."""

    config: TestTimeRL
    task: Task
    seed: int
    initial: Evaluation
    sandbox: Sandbox
    chat: Chat
    generator: Generator | ServedGenerator
    learner: Learner

    def __post_init__(self) -> None:
        config = self.config
        self._attempts = Attempts(self.task, config.search, self.seed)
        self.folder = config.out / self._attempts.run
        self.archive = Archive(self.task.program, self.initial, config.parents, config.puct)
        self.tally = Tally(self.task, self.seed, self.initial)
        self.measurer = Measurer(self.task, self.initial, self.sandbox)
        self.mean_rewards: list[float] = []  # by step

    async def run(self, advance: Advance) -> None:
        """From the last whole step. The archive is rebuilt from the journal."""
        config, checkpoint = self.config, resume.latest(self.folder)
        done, batch = resume.step_of(checkpoint), config.parents * config.rollouts
        if hardware.rank() == 0:
            self.folder.mkdir(parents=True, exist_ok=True)
            keep_lines(self.folder / TRANSITIONS, done * batch)
            keep_lines(self.folder / METRICS, done)
        hardware.wait_for_ranks()
        journal = Journal(self.folder)
        if journal.replayed < done * batch:
            raise UserError(f"{journal.path} has fewer attempts than {checkpoint} was trained on; choose another out=")
        for step in range(1, done + 1):
            firsts = [self._first_attempt(step, place) for place in range(config.parents)]
            groups = [[journal.done.pop(first + row) for row in range(config.rollouts)] for first in firsts]
            self._file(self.archive.pick(), groups)
            advance(batch)
        if config.learn:
            self.learner.start(self.seed, checkpoint)
        for step in range(done + 1, config.steps + 1):
            groups, metrics = await self.step(step, advance)
            with resume.writing(self.folder / f"checkpoint-{step}", self.learner.layout, keep=1):
                if hardware.rank() == 0:
                    for transition in (each for group in groups for each in group):
                        journal.save(transition)
                    append_line(self.folder / METRICS, json.dumps(metrics))
                    (self.folder / f"checkpoint-{step}").mkdir()
                    if config.learn:
                        self.learner.save(self.folder / f"checkpoint-{step}")

    async def step(self, step: int, advance: Advance) -> tuple[list[list[Transition]], dict[str, object]]:
        """Every rank's transitions by parent, and the step's line of metrics.jsonl."""
        started, parents = time.perf_counter(), self.archive.pick()
        if self.config.learn and isinstance(self.generator, ServedGenerator):
            await self.generator.follow(self.learner)
        places = range(hardware.rank(), len(parents), hardware.world_size())
        own = await self._roll_out([self.propose(step, place, parents[place]) for place in places], advance)
        groups = sorted(gather_object([list(each.transitions) for each in own]), key=lambda group: int(group[0].id))
        advance((len(parents) - len(own)) * self.config.rollouts)
        self._file(parents, groups)
        scores = [rewards(group) for group in groups]
        betas = {place: adaptive_beta(group) for place, group in enumerate(scores) if len(set(group)) > 1}
        metrics: dict[str, object] = {
            "step": step,
            "best": self.tally.best.value,
            "mean_reward": self.mean_rewards[-1],
            "valid": fmean(Evaluation.of_child(each).value is not None for group in groups for each in group),
            "betas": list(betas.values()),
            "updated": self.config.learn and bool(betas),
        }
        if self.config.learn and betas:
            useful = [
                Group(each.prompt, each.completions, entropic_advantages(scores[place], betas[place]))
                for place, each in zip(places, own, strict=True)
                if place in betas
            ]
            metrics |= self.learner.update(useful)
        elif self.config.learn:
            say(f"Seed {self.seed}, step {step}: the rewards within every group are equal, so there is no update.")
        return groups, metrics | {"seconds": time.perf_counter() - started}

    def propose(self, step: int, place: int, parent: State) -> Proposal:
        """The prompt's history is the parent's own line of descent."""
        line = [Program(id=each.id, code=each.code, metrics=dict(each.evaluation.metrics)) for each in parent.lineage()]
        for child, above in pairwise(line):
            child.metadata["parent_metrics"] = above.metrics
        number = (step - 1) * self.config.parents + place + 1
        proposal = self._attempts.propose(number, line[0], parent.id, line, [], parent.evaluation.feedback)
        return replace(proposal, iteration=self._first_attempt(step, place), parent_range=parent.evaluation.score_range)

    async def _roll_out(self, proposals: Sequence[Proposal], advance: Advance) -> list[Rollouts]:
        """Score each reply as it ends. A child that several replies give is scored once."""
        size = self.config.rollouts
        prompts = [self.chat.prompt(Request(each.system, each.user, 0, each.rewrite).messages) for each in proposals]
        if any(
            not prompt.room for prompt, each in zip(prompts, proposals, strict=True) if each.parent_id == INITIAL_ID
        ):
            raise UserError(f"even the first prompt of {self.task.name} exceeds model.max_length; try search=short")
        attempts = [replace(each, iteration=each.iteration + row) for each in proposals for row in range(size)]
        seeds = [self._attempts.seed(each.iteration) for each in attempts]
        evaluations: dict[tuple[str, str], asyncio.Task[Evaluation]] = {}
        completions: dict[int, Completion] = {}
        transitions: dict[int, asyncio.Task[Transition]] = {}

        async def evaluate(proposal: Proposal, code: str) -> Evaluation:
            key = (proposal.parent_id, code)
            if key not in evaluations:
                measuring = self.measurer.child(code, proposal.parent.code, proposal.parent_evaluation)
                evaluations[key] = asyncio.ensure_future(measuring)
            return await evaluations[key]

        async with asyncio.TaskGroup() as scoring, self.sandbox.quiet:  # a timed candidate waits for the last reply
            async for row, completion in self.generator.complete(
                [each for each in prompts for _ in range(size)], seeds
            ):
                reply, completions[row] = normalise(self.chat.reply(prompts[row // size], completion)), completion
                attempt = self._attempts.transition(attempts[row], reply, partial(evaluate, attempts[row]))
                transitions[row] = scoring.create_task(attempt)
                transitions[row].add_done_callback(lambda _: advance(note=f"best {self.tally.best.value:.6g}"))
        groups = [range(place * size, (place + 1) * size) for place in range(len(prompts))]
        return [
            Rollouts(prompt, [completions[row] for row in rows], [transitions[row].result() for row in rows])
            for prompt, rows in zip(prompts, groups, strict=True)
        ]

    def _first_attempt(self, step: int, place: int) -> int:
        return ((step - 1) * self.config.parents + place) * self.config.rollouts + 1

    def _file(self, parents: Sequence[State], groups: Sequence[Sequence[Transition]]) -> None:
        if [parent.code for parent in parents] != [group[0].parent_code for group in groups]:
            raise UserError(f"the journal in {self.folder} does not replay; choose another out=")
        self.archive.add(parents, groups)
        self.mean_rewards.append(fmean(fmean(rewards(group)) for group in groups))
        for transition in (each for group in groups for each in group):
            self.tally.add(transition)
