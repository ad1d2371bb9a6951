"""Why a transition is left out of the data."""

import math
from contextlib import suppress
from dataclasses import replace

from eft.edits import same_program
from eft.prompts import SEARCH, BadReply, apply_reply, current_program, is_cut_off
from eft.records import Reply, Transition, is_broken, objectives, score, timed_out

# In the order of the funnel. A transition is counted under one reason only.
REASONS = {
    "held_out_task": "from an evaluation task",
    "named_held_out": "from a task that hold_out names",
    "no_prompt": "the log lacks its prompt",
    "empty_reply": "the reply is empty",
    "no_child": "the reply gave no program",
    "no_objective": "there are several metrics, and none is named as the objective",
    "no_parent_score": "the parent has no score",
    "timeout": "the child's evaluation timed out",
    "broken_to_broken": "parent and child both fail",
    "working_to_broken": "the child fails",
    "not_finite": "a score is NaN or infinite",
    "no_child_score": "the child has no score to compare",
    "cut_off": "the reply stops midway",
    "edit_in_reasoning": "the child came from an edit inside the reasoning",
    "same_as_prompt": "the log lacks the parent, and the child is the program that the prompt shows",
    "comments_only": "the score changed, though only comments did",
    "within_noise": "the change in score is no more than the task's logs show for an unchanged program",
    "below_floor": "an improvement whose child is under min_quality",
    "duplicate": "the same prompt and reply as another",
    "other_run": "not the one run kept for its task",
    "task_cap": "over max_per_task",
    "domain_cap": "over max_per_domain",
}
_BROKEN = ("no_child", "timeout", "broken_to_broken", "working_to_broken")


def fault(transition: Transition, reply: Reply) -> str | None:
    """The reason that the transition alone gives for dropping it. `reply` is its reply, normalised."""
    parent = transition.parent_metrics
    child = transition.child_metrics
    scores = score(parent), score(child)
    parent_broken = is_broken(parent)
    if not transition.user:
        return "no_prompt"
    if not (reply.content or reply.reasoning):
        return "empty_reply"
    if transition.error is not None:
        return "cut_off" if is_cut_off(reply) else "no_child"
    if any(len(objectives(metrics)) > 1 and not is_broken(metrics) for metrics in (parent, child)):
        return "no_objective"
    if scores[0] is None and not parent_broken:
        return "no_parent_score"
    if timed_out(child):
        return "timeout"
    if is_broken(child):
        return "broken_to_broken" if parent_broken else "working_to_broken"
    if parent_broken:
        scores = 0.0, scores[1]  # whatever it says is a placeholder
    if not all(value is None or math.isfinite(value) for value in scores):
        return "not_finite"
    if scores[1] is None or (transition.delta is None and not parent_broken):
        return "no_child_score"
    if is_cut_off(reply):
        return "cut_off"
    if transition.parent_code is None and replace(transition, parent_code=current_program(transition.user)).unchanged:
        return "same_as_prompt"
    if _edited_in_reasoning(transition, reply):
        return "edit_in_reasoning"
    return "comments_only" if _only_comments_changed(transition) and transition.label() != "nc" else None


def failure(reason: str | None, reply: Reply) -> str | None:
    """The outcome, broken or cut_off, if the reason that `fault` gave is a failure of the child."""
    if reason == "cut_off" or (reason in _BROKEN and is_cut_off(reply)):
        return "cut_off"
    return "broken" if reason in _BROKEN else None


def can_be_negative(transition: Transition, reply: Reply, reason: str | None) -> bool:
    """Whether the transition failed, and the model's answer is to blame."""
    if failure(reason, reply) is None or reply.refused:
        return False
    return transition.outcome != "imp" and not _edited_in_reasoning(transition, reply)


def _only_comments_changed(transition: Transition) -> bool:
    parent = transition.parent_code
    child = transition.child_code
    return parent is not None and child is not None and same_program(parent, child)


def _edited_in_reasoning(transition: Transition, reply: Reply) -> bool:
    """Whether the child includes edits drafted in the reasoning, so that its score is not the answer's.

    Scaffolds that get the reasoning inline apply those edits too.
    """
    parent = transition.parent_code
    child = transition.child_code
    inline = not transition.reply.reasoning
    if not (inline and SEARCH in reply.reasoning) or parent is None or child is None:
        return False
    with suppress(BadReply):
        answered = apply_reply(parent, reply.content, rewrite=SEARCH not in reply.content, partly=True)[0]
        return answered.strip() != child.strip()
    return True
