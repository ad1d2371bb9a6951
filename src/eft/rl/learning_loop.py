"""The loop of `eft ttrl` and `eft rl`: roll out, score, update and save, step after step, and resume."""

import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from accelerate.utils import gather_object

from eft.config.rl import LearningConfig
from eft.errors import UserError
from eft.models import hardware
from eft.records import Transition
from eft.rl.actor import Actor, Question
from eft.rl.learner import Group
from eft.rl.vllm_rollouts import ServedGenerator
from eft.runs import append_line, keep_lines, recover_lines
from eft.search.journal import TRANSITIONS, Journal
from eft.terminal import Advance, say
from eft.training import resume

METRICS = "metrics.jsonl"


@dataclass(frozen=True)
class Assessment:
    """What a step's rollouts were worth."""

    advantages: dict[int, list[float]]  # by the question's place; a group of equal rewards has none
    metrics: dict[str, Any]


class PromptSource(Protocol):
    """Where a run's prompts come from, and how replies are rewarded. Every rank keeps one, in the same state."""

    def questions(self, step: int) -> list[Question]:
        """The step's prompts. Their rollouts are numbered on from those of the step before, from 1."""

    def assess(self, groups: Sequence[Sequence[Transition]], replayed: bool = False) -> Assessment:
        """Take in the transitions of the latest questions, whether they are new or replayed from the journal."""

    @property
    def note(self) -> str:
        """How it is going, for the progress bar."""


@dataclass
class LearningLoop:
    """One adapter's training. Each rank rolls out its share of a step's questions, and the gradients are summed."""

    config: LearningConfig
    actor: Actor
    source: PromptSource
    seed: int
    folder: Path  # of the journal and the metrics
    state: Path  # the folder of the checkpoint to resume from

    def __post_init__(self) -> None:
        self.metrics: list[dict[str, Any]] = []  # the lines of metrics.jsonl

    @property
    def trained_tokens(self) -> int:
        return sum(line.get("trained_tokens", 0) for line in self.metrics)

    def describe(self, stage: str) -> dict[str, Any]:
        """The steps so far, as a stage of a checkpoint's provenance."""
        return {
            "stage": stage,
            "samples": len(self.metrics) * self.config.rollouts_per_step,
            "steps": len(self.metrics),
            "batch_size": self.config.rollouts_per_step,
            "learning_rate": self.config.learning_rate,
            "lora": True,
            "sources": [],
        }

    async def run(self, advance: Advance, on_step: Callable[[], None], token_budget: int | None = None) -> None:
        """Take the steps that remain after the last whole checkpoint.

        The first rank calls `on_step` before a step counts as saved, so that a kill cannot skip the call.
        """
        learner = self.actor.learner
        checkpoint = resume.latest(self.state)
        journal = self._replay(resume.step_of(checkpoint), advance)
        if self.config.learns:
            learner.start(self.seed, checkpoint)
        for step in range(resume.step_of(checkpoint) + 1, self.config.steps + 1):
            if token_budget and self.trained_tokens >= token_budget:
                return
            groups, metrics = await self.step(step, advance)
            self.metrics.append(metrics)
            checkpoint = self.state / f"checkpoint-{step}"
            with resume.writing(checkpoint, learner.placement, keep=1):
                if hardware.rank() == 0:
                    for transition in (each for group in groups for each in group):
                        journal.save(transition)
                    append_line(self.folder / METRICS, json.dumps(metrics))
                    checkpoint.mkdir(parents=True)
                    if self.config.learns:
                        learner.save(checkpoint)
                    on_step()

    def _replay(self, steps: int, advance: Advance) -> Journal:
        """Bring the source up to date with the journal's first steps. What a killed run wrote after them is dropped."""
        per_step = self.config.rollouts_per_step
        if hardware.rank() == 0:
            self.folder.mkdir(parents=True, exist_ok=True)
            keep_lines(self.folder / TRANSITIONS, steps * per_step)
            keep_lines(self.folder / METRICS, steps)
        hardware.wait_for_ranks()
        journal = Journal(self.folder)
        if journal.replayed < steps * per_step:
            raise UserError(f"{journal.path} has fewer attempts than checkpoint-{steps} had; choose another out=")
        self.metrics = recover_lines(self.folder / METRICS)
        for step in range(1, steps + 1):
            questions = self.source.questions(step)
            groups = [[journal.replay(number) for number in each.numbers] for each in questions]
            self.source.assess(groups, replayed=True)
            advance(per_step)
        return journal

    async def step(self, step: int, advance: Advance) -> tuple[list[list[Transition]], dict[str, Any]]:
        """Take one step. Return every rank's transitions by question, and the step's line of metrics.jsonl."""
        started = time.perf_counter()
        actor = self.actor
        learns = self.config.learns
        questions = self.source.questions(step)
        if learns and isinstance(actor.generator, ServedGenerator):
            await actor.generator.follow(actor.learner)
        own_places = range(hardware.rank(), len(questions), hardware.world_size())
        own = await actor.roll_out([questions[place] for place in own_places], lambda: advance(note=self.source.note))
        groups = sorted(gather_object([list(each.transitions) for each in own]), key=lambda group: int(group[0].id))
        advance((len(questions) - len(own)) * self.config.rollouts)

        assessment = self.source.assess(groups)
        metrics = {"step": step, **assessment.metrics, "updated": learns and bool(assessment.advantages)}
        if metrics["updated"]:
            useful = [
                Group(each.prompt, each.completions, assessment.advantages[place])
                for place, each in zip(own_places, own, strict=True)
                if place in assessment.advantages
            ]
            metrics |= actor.learner.update(useful)
        elif learns:
            say(f"Seed {self.seed}, step {step}: the rewards within every group are equal, so there is no update.")
        return groups, metrics | {"seconds": time.perf_counter() - started}
