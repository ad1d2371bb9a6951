"""Rebuilds conversations from the lineages of an ordinary log, in the words that `search=conversation` uses.

A conversation follows one path down a run's family tree. At each program, the children that it does not go on from are
turns that were undone. A child that it passes over, and that has children itself, opens another conversation.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from eft.conversation import Conversation, Style
from eft.data.entries import Entry, group
from eft.data.rules import Rules
from eft.data.spill import Spill, Spilled, open_spill, sample_texts
from eft.lengths import estimated_tokens
from eft.prompts import BadReply, apply_reply
from eft.records import Metrics, Transition, is_broken, score

_LANGUAGE = re.compile(r"^```(\w+)", re.MULTILINE)
_NOT_TURNS = ("held_out_task", "named_held_out", "no_prompt", "empty_reply")
_NO_REAL_CHANGE = ("within_noise", "comments_only")


@dataclass(frozen=True)
class RebuiltTurn:
    conversation: str  # the id of its first turn
    text: Spilled | None  # None unless it is a sample


def rebuild(run: Sequence[Entry], samples: set[str], rules: Rules, spill_path: Path) -> dict[str, RebuiltTurn]:
    """The turn that each entry of a run becomes, by key. Those that cannot be turns are left out, and stay as they are.

    Only one conversation's text is in memory at a time.
    """
    attempts = [entry for entry in sorted(run, key=Entry.in_time) if _can_be_turn(entry)]
    turns: dict[str, RebuiltTurn] = {}
    with open_spill(spill_path) as spill:
        for path in _paths(attempts):
            turns.update(_write(path, samples, rules, spill))
    return turns


def _can_be_turn(entry: Entry) -> bool:
    """Whether the answer, read as a conversation reads it, gives the child that was scored."""
    if entry.conversation is not None or entry.dropped in _NOT_TURNS:
        return False
    transition = entry.read_transition()
    reply = transition.reply
    # Without a system message, the task is stated only in the prompt that would be replaced.
    if transition.parent_code is None or not transition.system or reply.refused:
        return False
    if transition.child_code is None:
        return transition.error is not None
    with suppress(BadReply):
        child, _ = apply_reply(transition.parent_code, reply.content, entry.mode == "rewrite", _language(transition))
        return child.strip() == transition.child_code.strip()
    return False


def _paths(attempts: Sequence[Entry]) -> Iterator[list[tuple[Entry, bool]]]:
    """Lists of attempts, each with whether it is kept. Every attempt is in one list."""
    children = group(attempts, lambda entry: (entry.parent_program, entry.mode))
    for start in list(children):  # in the order of their first children, so ancestors come first
        path: list[tuple[Entry, bool]] = []
        siblings = children.pop(start, [])
        while siblings:
            with_children = [entry for entry in siblings if (entry.child_program, entry.mode) in children]
            kept = max(with_children, key=_promise, default=None)
            path += [(entry, False) for entry in siblings if entry is not kept]
            siblings = []
            if kept:
                path.append((kept, True))
                siblings = children.pop((kept.child_program, kept.mode))
        if path:
            yield path


def _promise(entry: Entry) -> tuple[bool, bool, float]:
    return entry.on_best_lineage, entry.child_score is not None, entry.child_score or 0.0


def _write(
    path: Sequence[tuple[Entry, bool]], samples: set[str], rules: Rules, spill: Spill
) -> Iterator[tuple[str, RebuiltTurn]]:
    """Word a path as one conversation, or as several where it would pass `conversation_tokens`."""
    style = Style(rewrite=path[0][0].mode == "rewrite", short=rules.conversations == "short")
    conversation: Conversation | None = None
    name = ""
    system = ""
    for entry, kept in path:
        transition = _as_judged(entry)
        if conversation is None or _tokens(_sample(system, conversation, transition)) > rules.conversation_tokens:
            conversation = _opening(style, transition)
            name = entry.id or entry.key
            system = transition.system
        text = spill.add(_sample(system, conversation, transition)) if entry.key in samples else None
        yield entry.key, RebuiltTurn(name, text)
        conversation = conversation.after(transition, kept)


def _as_judged(entry: Entry) -> Transition:
    """The transition, with the verdict of its row, and its error as feedback where the log has none."""
    transition = entry.read_transition()
    no_change = entry.dropped in _NO_REAL_CHANGE or (entry.label == "nc" and not entry.is_repair)
    return replace(transition, within_noise=no_change, feedback=transition.feedback or _error(transition.child_metrics))


def _opening(style: Style, transition: Transition) -> Conversation:
    parent = transition.parent_metrics
    fitness = None if is_broken(parent) else score(parent)
    return Conversation.open(style, transition.parent_code or "", _language(transition), fitness, _error(parent))


def _sample(system: str, conversation: Conversation, transition: Transition) -> list[bytes]:
    reply = transition.reply
    return sample_texts(system, conversation.history, conversation.user, reply.reasoning, reply.content)


def _tokens(texts: Sequence[bytes]) -> int:
    return estimated_tokens(sum(map(len, texts)))


def _error(metrics: Metrics) -> dict[str, str]:
    error = metrics.get("error")
    return {"error": error} if isinstance(error, str) and is_broken(metrics) else {}


def _language(transition: Transition) -> str:
    """The language of the last code block that the logged prompt names one for."""
    named: list[str] = _LANGUAGE.findall(transition.user)
    return named[-1] if named else "python"
