"""The work of `eft rl`: learning from replies to fixed prompts of many tasks."""

import shutil
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import Any

from eft.identity import flatten, sampling_seed
from eft.models import hardware
from eft.models.checkpoints import Provenance
from eft.models.thinking import resolve_thinking, template_of
from eft.records import Transition
from eft.rl.actor import Question, open_actor
from eft.rl.gain_reward import centred_advantages, gain_reward
from eft.rl.learning_loop import Assessment, LearningLoop
from eft.rl.plan import RLPlan, identify_rl
from eft.runs import open_run
from eft.sandbox.client import Sandbox
from eft.search.event_loop import run_to_the_end
from eft.search.reply_scorer import ReplyScorer
from eft.terminal import Advance, progress, warn
from eft.tracking import use_wandb, wandb_run

_STATE = "resume"  # the last step's adapter and optimiser, until the run has finished
_CHOICES = "prompts rollouts seed temperature max_new_tokens thinking reward kl adam_betas lora lora_head token_budget"


class PastPrompts:
    """The prompts of finished searches, as a `PromptSource`. Children are scored, and never become parents."""

    def __init__(self, plan: RLPlan, sandbox: Sandbox) -> None:
        self._plan = plan
        self.scorer = ReplyScorer(sandbox)
        self.note = ""

    def questions(self, step: int) -> list[Question]:
        config = self._plan.config
        questions = []
        for place, prompt in enumerate(self._plan.prompts(step)):
            first = (step - 1) * config.rollouts_per_step + place * config.rollouts + 1
            numbers = range(first, first + config.rollouts)
            score = partial(self.scorer.transition, prompt)
            questions.append(Question(prompt.messages, numbers, self._seed, score))
        return questions

    def _seed(self, number: int) -> int:
        return sampling_seed(self._plan.config.seed, number)

    def assess(self, groups: Sequence[Sequence[Transition]], replayed: bool = False) -> Assessment:
        """A prompt that fills the model's context got no replies, so it is counted and otherwise left out."""
        answered = {place: group for place, group in enumerate(groups) if not group[0].reply.refused}
        advantages = {}
        by_task: dict[str, list[float]] = defaultdict(list)
        for place, group in answered.items():
            typical_gain = self._plan.drawn.spans[group[0].task].typical_gain
            rewards = [gain_reward(each, typical_gain, self._plan.config.reward) for each in group]
            by_task[group[0].task] += rewards
            if len(set(rewards)) > 1:
                advantages[place] = centred_advantages(rewards)
        metrics: dict[str, object] = {"too_long": len(groups) - len(answered), "groups_trained": len(advantages)}
        if transitions := [each for group in answered.values() for each in group]:
            mean_reward = fmean(reward for rewards in by_task.values() for reward in rewards)
            self.note = f"reward {mean_reward:.3f}"
            metrics |= {
                "mean_reward": mean_reward,
                "rewards": {task: fmean(rewards) for task, rewards in sorted(by_task.items())},
                "valid": fmean(each.outcome != "invalid" for each in transitions),
                "imp": fmean(each.outcome == "imp" for each in transitions),
                "cut_off": fmean(each.reply.finish_reason == "length" for each in transitions),
                "reply_tokens": fmean(each.reply.completion_tokens or 0 for each in transitions),
            }
        return Assessment(advantages, metrics)


def learn_and_save(plan: RLPlan) -> None:
    """On the first rank: hold the output folder, train or go on training, and save the adapter in `model/`."""
    out = plan.config.out
    identity = identify_rl(plan.config, plan)
    with open_run(out, identity) as run, ExitStack() as stack:
        if run.finished:  # by another command, just now
            return
        tracker = stack.enter_context(wandb_run(out, identity, "step")) if use_wandb(plan.config.wandb) else None

        def log(metrics: dict[str, Any]) -> None:
            if tracker:
                tracker.log(dict(flatten(metrics)))

        try:
            run_to_the_end(_learn(plan, run.start, log))
        finally:
            run.abandon_if_empty()
        run.finish()
        shutil.rmtree(out / _STATE)


def learn_alongside(plan: RLPlan) -> None:
    """On every other rank: roll out and train on its share of each step."""
    run_to_the_end(_learn(plan, start=lambda: None, log=lambda metrics: None))


async def _learn(plan: RLPlan, start: Callable[[], None], log: Callable[[dict[str, Any]], None]) -> None:
    """`start` ties the output folder to the config."""
    config = plan.config
    async with open_actor(config) as actor:
        start()
        source = PastPrompts(plan, actor.sandbox)
        loop = LearningLoop(config, actor, source, config.seed, config.out, config.out / _STATE)

        def publish(name: str) -> None:
            actor.publish(config.out / name, _provenance(plan, loop), config.thinking)

        def on_step() -> None:
            step = len(loop.metrics)
            if config.save_steps and step % config.save_steps == 0:
                publish(f"checkpoint-{step}")
            log(loop.metrics[-1])

        with _progress(loop, config.token_budget) as advance:
            await loop.run(advance, on_step, config.token_budget)
        if hardware.rank() == 0:
            publish("model")
    source.scorer.warn_of_failed_parents()
    if too_long := sum(line["too_long"] for line in loop.metrics):
        warn(f"{too_long} prompts left no room for a reply in the model's context, and were not trained on.")
    if not loop.trained_tokens:
        warn("No step made an update, so the model is the one that the run started from.")


@contextmanager
def _progress(loop: LearningLoop, token_budget: int | None) -> Iterator[Advance]:
    """A bar of the rollouts. With a token budget, it shows the percent of the way to whichever limit is nearer."""
    all_rollouts = loop.config.steps * loop.config.rollouts_per_step
    if token_budget is None:
        with progress("Rollouts", all_rollouts) as advance:
            yield advance
        return
    rollouts = 0
    shown = 0
    with progress("Percent done", 100) as advance_percent:

        def count_rollouts(steps: int = 1, note: str = "") -> None:
            nonlocal rollouts, shown
            rollouts += steps
            percent = min(max(100 * rollouts // all_rollouts, 100 * loop.trained_tokens // token_budget), 100)
            counts = f"{rollouts:,} rollouts, {loop.trained_tokens:,} of {token_budget:,} tokens"
            advance_percent(percent - shown, f"{counts}, {note}" if note else counts)
            shown = percent

        yield count_rollouts
        count_rollouts(0)  # for the tokens of the last update


def _provenance(plan: RLPlan, loop: LearningLoop) -> Provenance:
    config = plan.config
    teachers = dict.fromkeys(each.saved.model.name for each in plan.searches)
    sources = [{"name": f"Prompts from the searches of {name}", "licence": None} for name in teachers]
    choices = config.model_dump(mode="json", include={*_CHOICES.split(), "hold_out"})
    choices |= {"left_out": plan.left_out, "trained_tokens": loop.trained_tokens}
    stage = loop.describe("rl") | {"sources": sources}
    after = loop.actor.origin.after(stage, plan.tasks_of(len(loop.metrics)), held_out=[], choices=choices)
    return replace(after, thinking=bool(resolve_thinking(template_of(config.model.weights) or "", config.thinking)))
