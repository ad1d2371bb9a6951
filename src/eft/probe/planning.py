"""What one probe will do, settled before it starts, and its output folder."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from eft.errors import UserError
from eft.identity import Identity, digest, flatten, is_under
from eft.lengths import estimated_tokens
from eft.llm.mutator import Mutator, Sampling
from eft.models.checkpoints import ModelDescription
from eft.probe.asking import ask_all, prompt_folder
from eft.probe.outcomes import ProbeFile, PromptOutcomes, reply_outcomes
from eft.probe.settings import ProbeConfig
from eft.probe.styles import in_style
from eft.records import prompt_text
from eft.runs import is_finished, open_run, read_manifest
from eft.sandbox.client import Sandbox
from eft.search.cost import reply_tokens
from eft.search.event_loop import run_to_the_end
from eft.search.fixed_prompts import DrawnPrompts, FixedPrompt, scaled_gain
from eft.search.journal import TRANSITIONS, count_attempts, read_transitions
from eft.search.runner import Start
from eft.search.starts import require_valid_starts
from eft.search.terms import LIMITS, Terms, of_sampling

OpenMutator = Callable[[ProbeConfig, Sandbox], AbstractAsyncContextManager[Mutator]]

_EXTENT = ("prompts", "samples")  # a folder may grow in these
_AMONG_THE_INPUTS = ("parents", "checkpoints")  # what is compared is their content


@dataclass(frozen=True)
class ProbePlan:
    config: ProbeConfig
    drawn: DrawnPrompts
    model: ModelDescription | None  # None in a dry run, and while a pipeline has yet to train it
    unsettled: tuple[str, ...] = ()  # settings that depend on what a pipeline has yet to write

    @cached_property
    def styled(self) -> Sequence[tuple[FixedPrompt, str]]:
        """Each prompt as the model will see it, and its style in words."""
        pairs = zip(self.drawn, self.drawn.places, strict=True)
        return [in_style(prompt, place, self.config.search) for prompt, place in pairs]

    @property
    def identity(self) -> Identity:
        firsts = self.styled[: len(self.drawn.tasks)]  # every extent has each task's first prompt
        inputs: dict[str, object] = {
            "parents": self.drawn.sources,
            "style": digest([(style, prompt.messages) for prompt, style in firsts]),
        }
        if self.model:
            inputs["model"] = self.model.weights_hash
        identity = Identity.of("probe", self.config, inputs)
        return replace(identity, ignored=(*identity.ignored, *self.unsettled, *_EXTENT, *_AMONG_THE_INPUTS))

    def is_finished(self) -> bool:
        """Whether the output folder holds all of this work. It is refused if it holds other work, or more."""
        out = self.config.out
        finished = is_finished(out, self.identity)
        manifest = read_manifest(out)
        if manifest is None:
            return False
        for key in _EXTENT:
            was = manifest["config"][key]
            now = getattr(self.config, key)
            if now < was:
                raise UserError(f"{out} was made with {key}={was}, and can only grow; for {now}, choose another out=")
            finished = finished and now == was
        return finished

    def cost(self) -> str:
        """The replies that are missing, and their tokens."""
        config = self.config
        replies = 0
        characters = 0
        for prompt, _ in self.styled:
            missing = max(config.samples - count_attempts(self._journal(prompt)), 0)
            asked = prompt.proposal
            replies += missing
            characters += missing * len(prompt_text(asked.system, asked.history, asked.user))
        text = f"{replies:,} replies to get, for {len(self.drawn):,} prompts of {len(self.drawn.tasks)} task(s)."
        if config.scripted:
            return text
        return (
            f"{text} Estimated tokens: {estimated_tokens(characters):,} in prompts and "
            f"{replies * reply_tokens(config):,} in replies (at most {replies * config.max_new_tokens:,})."
        )

    def run(self, open_mutator: OpenMutator) -> ProbeFile:
        """Get the replies that the output folder lacks."""
        logging.getLogger("openevolve").setLevel(logging.ERROR)
        out = self.config.out
        with open_run(out, self.identity) as run:
            if not self.is_finished():
                try:
                    sampling = run_to_the_end(self._ask(open_mutator, run.start))
                finally:
                    run.abandon_if_empty()
                self._outcomes(sampling).write(out)
                run.finish()
        return ProbeFile.read(out)

    async def _ask(self, open_mutator: OpenMutator, start: Start) -> Sampling | None:
        config = self.config
        tasks = list(self.drawn.tasks.values())
        async with Sandbox(config.sandbox) as sandbox:
            # A task that cannot run here would make every reply invalid.
            require_valid_starts(tasks, await asyncio.gather(*(each.evaluate(each.program, sandbox) for each in tasks)))
            async with open_mutator(config, sandbox) as mutator:
                start()
                await ask_all([prompt for prompt, _ in self.styled], config, mutator, sandbox)
        return mutator.sampling

    def _outcomes(self, sampling: Sampling | None) -> ProbeFile:
        assert self.model is not None
        config = self.config
        prompts = []
        for prompt, style in self.styled:
            scored = ((each, scaled_gain(each, prompt.room)) for each in read_transitions(self._journal(prompt)))
            replies = reply_outcomes(scored, config.max_new_tokens)
            prompts.append(PromptOutcomes(prompt.task.name, prompt.id, prompt.stage, style, prompt.room, replies))
        return ProbeFile(
            model=replace(self.model, answered_by=sampling.answered_by) if sampling else self.model,
            tasks={name: task.describe() for name, task in self.drawn.tasks.items()},
            terms=self._terms(sampling),
            prompts=prompts,
            periodic=Path(config.weights or "").name.startswith("checkpoint-"),
        )

    def _terms(self, sampling: Sampling | None) -> Terms:
        """All but the prompts that can change a result. A script has no terms of sampling."""
        config = self.config
        terms = {key: value for key, value in flatten(config.model_dump(mode="json")) if is_under(key, LIMITS)}
        terms["samples"] = config.samples
        if sampling:
            terms["max_new_tokens"] = config.max_new_tokens
            terms |= of_sampling(sampling, (self._journal(prompt) for prompt, _ in self.styled))
        return terms

    def _journal(self, prompt: FixedPrompt) -> Path:
        return prompt_folder(self.config.out, prompt) / TRANSITIONS
