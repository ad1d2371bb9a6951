"""One attempt: a prompt about a parent, and the transition that a reply to it gives."""

import random
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace

from openevolve.config import DatabaseConfig, PromptConfig
from openevolve.database import Program
from openevolve.prompt.sampler import PromptSampler

from eft.config import SearchSettings
from eft.conversation import Conversation, Style
from eft.identity import sampling_seed
from eft.llm.mutator import Request
from eft.prompts import BadReply, apply_reply
from eft.records import REFUSED, Reply, Transition, Turn
from eft.search.parents import Choice
from eft.search.per_task import asks_for_a_rewrite, edit_mode, template_folder
from eft.search.prompt_templates import read_fragments, read_templates
from eft.tasks.task import Evaluation, Task

_UNUSABLE = {"length": "the reply was cut off", "prompt_too_long": "the prompt exceeds the model's context"}


@dataclass(frozen=True)
class Proposal:
    """An attempt that awaits its reply."""

    iteration: int
    parent: Program
    parent_id: str  # the attempt that first gave the parent's code
    rewrite: bool
    system: str
    user: str
    parent_range: tuple[float, float] | None = None  # of its scores, if they are noisy
    history: tuple[Turn, ...] = ()  # in a conversation, the turns between `system` and `user`
    conversation: str | None = None

    def request(self, seed: int) -> Request:
        return Request(self.system, self.user, seed, self.rewrite, history=self.history)

    @property
    def parent_evaluation(self) -> Evaluation:
        return Evaluation(self.parent.metrics, score_range=self.parent_range)


@contextmanager
def drawing_from(stream: random.Random) -> Iterator[None]:
    """Make `stream` the global generator for a while. OpenEvolve draws from that, and searches run side by side."""
    outside = random.getstate()
    random.setstate(stream.getstate())
    try:
        yield
    finally:
        stream.setstate(random.getstate())
        random.setstate(outside)


class Attempts:
    """Builds prompts and turns replies into transitions, for one task and seed."""

    def __init__(self, task: Task, settings: SearchSettings, seed: int) -> None:
        self._task = task
        self._settings = settings
        self._seed = seed
        self.run = f"{task.name}/seed-{seed}"
        self._mode = edit_mode(settings, task)
        self._prompts = PromptSampler(
            PromptConfig(
                system_message=task.statement,
                num_top_programs=settings.top_programs,
                num_diverse_programs=settings.diverse_programs,
            )
        )
        if folder := template_folder(settings, task):
            self._prompts.template_manager.templates.update(read_templates(folder))
            self._prompts.template_manager.fragments.update(read_fragments(folder))

    def propose(self, iteration: int, choice: Choice, parent_id: str, feedback: Mapping[str, str]) -> Proposal:
        """Build the prompt for this choice of parent: OpenEvolve's, or the first turn of a conversation."""
        settings = self._settings
        parent = choice.parent
        if settings.turns > 1:
            rewrite = asks_for_a_rewrite(self._mode, iteration, round_size=settings.turns * settings.in_flight)
            fitness = parent.metrics["combined_score"]
            opening = Conversation.open(self.style(rewrite), parent.code, self._task.language, fitness, feedback)
            return self.propose_turn(iteration, parent, parent_id, opening, conversation=str(iteration))
        ranked = sorted(choice.history, key=lambda program: program.metrics["combined_score"], reverse=True)
        shown = [program.to_dict() for program in ranked[: settings.top_programs + settings.diverse_programs]]
        rewrite = asks_for_a_rewrite(self._mode, iteration)
        with drawing_from(random.Random(f"{self._seed}:{iteration}")):
            prompt = self._prompts.build_prompt(
                current_program=parent.code,
                parent_program=parent.code,
                program_metrics=parent.metrics,
                previous_programs=shown[: settings.top_programs],
                top_programs=shown,
                inspirations=[program.to_dict() for program in choice.inspirations],
                language=self._task.language,
                evolution_round=iteration,
                diff_based_evolution=not rewrite,
                program_artifacts=feedback,
                feature_dimensions=DatabaseConfig().feature_dimensions,
            )
        return Proposal(iteration, parent, parent_id, rewrite, prompt["system"], prompt["user"])

    def propose_turn(
        self, iteration: int, parent: Program, parent_id: str, turn: Conversation, conversation: str
    ) -> Proposal:
        proposal = Proposal(iteration, parent, parent_id, turn.style.rewrite, self._task.statement, turn.user)
        return replace(proposal, history=turn.history, conversation=conversation)

    def style(self, rewrite: bool) -> Style:
        return Style(rewrite, short=self._settings.templates == "short")

    def seed(self, iteration: int) -> int:
        """The seed for sampling the attempt's reply."""
        return sampling_seed(self.run, iteration)

    def child(self, proposal: Proposal, reply: Reply) -> tuple[str, str]:
        """The code that a reply gives, and a summary of the change. Raises `BadReply` if it gives none."""
        if reply.finish_reason == REFUSED:
            raise BadReply(f"the server refused the prompt: {reply.content}")
        if reply.finish_reason in _UNUSABLE:
            raise BadReply(_UNUSABLE[reply.finish_reason])
        child, changes = apply_reply(proposal.parent.code, reply.content, proposal.rewrite, self._task.language)
        if len(child) > self._settings.max_code_length:
            raise BadReply(f"the child is longer than {self._settings.max_code_length} characters")
        return child, changes

    async def transition(
        self, proposal: Proposal, reply: Reply, evaluate: Callable[[str], Awaitable[Evaluation]]
    ) -> Transition:
        """Apply the reply, have the child evaluated, and record it all."""
        parent = proposal.parent
        child = None
        error = None
        evaluation = Evaluation({})
        try:
            child = self.child(proposal, reply)[0]
        except BadReply as bad:
            error = str(bad)
        if child == parent.code:
            evaluation = proposal.parent_evaluation
        elif child is not None:
            evaluation = await evaluate(child)
        return Transition(
            task=self._task.name,
            run=self.run,
            scaffold="eft",
            id=str(proposal.iteration),
            system=proposal.system,
            user=proposal.user,
            reply=reply,
            parent_code=parent.code,
            child_code=child,
            parent_metrics=parent.metrics,
            child_metrics=evaluation.metrics,
            parent_id=proposal.parent_id,
            iteration=proposal.iteration,
            domain=self._task.domain,
            error=error,
            feedback=evaluation.feedback,
            drawing=evaluation.drawing,
            score_range=evaluation.score_range,
            within_noise=evaluation.within_noise,
            history=proposal.history,
            conversation=proposal.conversation,
        )
