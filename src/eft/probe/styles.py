"""Shows a drawn parent in another style of prompt, for models that were trained on different ones."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import islice

from openevolve.database import Program

from eft.config import SearchSettings
from eft.errors import UserError
from eft.prompts import apply_reply
from eft.records import Transition
from eft.search.attempt import Attempts
from eft.search.fixed_prompts import FixedPrompt, PromptPlace, asked_for_a_rewrite
from eft.search.journal import read_transitions
from eft.search.parents import Choice
from eft.search.per_task import describe_templates, edit_mode
from eft.search.population import INITIAL_ID
from eft.tasks.task import Evaluation, Task


def in_style(prompt: FixedPrompt, place: PromptPlace, wanted: SearchSettings | None) -> tuple[FixedPrompt, str]:
    """The prompt in the `wanted` style, and that style in words. A prompt that has it already stays as it is."""
    task = prompt.task
    own = _describe(prompt.settings, task, place.searches.templates.get(task.name))
    style = _describe(wanted, task) if wanted else own
    if wanted is None or style == own:
        return prompt, own
    if wanted.turns > 1:
        raise UserError(
            f"{place.searches.folder} has no conversations in this style, and a probe cannot make up their turns; "
            "draw from searches that have them, and give the single-turn model's probe a search= instead"
        )
    proposal = prompt.proposal
    history, feedback = _known_at_the_time(prompt, place)
    choice = Choice(proposal.parent, history)
    asked = Attempts(task, wanted, seed=0).propose(proposal.iteration, choice, proposal.parent_id, feedback)
    return replace(prompt, proposal=replace(asked, parent_range=proposal.parent_range)), style


def _describe(settings: SearchSettings, task: Task, templates: str | None = None) -> str:
    details = edit_mode(settings, task)
    if settings.turns == 1:
        details += f", {settings.top_programs} + {settings.diverse_programs} programs shown"
    return f"{templates or describe_templates(settings, task)} ({details})"


def _known_at_the_time(prompt: FixedPrompt, place: PromptPlace) -> tuple[list[Program], Mapping[str, str]]:
    """The programs that were best in turn before this attempt, as a greedy search shows, and the parent's feedback."""
    task = prompt.task
    start = place.searches.start(task.name)
    record_holders = [Program(INITIAL_ID, task.program, language=task.language, metrics=dict(start.metrics))]
    feedback = start.feedback
    for earlier in islice(read_transitions(place.journal), prompt.proposal.iteration - 1):
        if earlier.id == prompt.proposal.parent_id:
            feedback = earlier.feedback
        if Evaluation.of_child(earlier).beats(Evaluation(record_holders[-1].metrics)):
            record_holders.append(_child(earlier, place, task))
    return record_holders, feedback


def _child(transition: Transition, place: PromptPlace, task: Task) -> Program:
    assert transition.parent_code is not None
    rewrite = asked_for_a_rewrite(transition, place.searches, task)
    code, changes = apply_reply(transition.parent_code, transition.reply.content, rewrite, task.language)
    metadata = {"changes": changes, "parent_metrics": transition.parent_metrics}
    metrics = dict(transition.child_metrics)
    return Program(transition.id, code, language=task.language, metrics=metrics, metadata=metadata)
