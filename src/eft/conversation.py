"""The text of a conversation, in which a model edits one program turn after turn.

A search writes it, `eft prepare` rebuilds it from ordinary logs, and the scripted mutators read it.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from eft.prompts import DIVIDER, FENCE, REPLACE, SEARCH, BadReply, apply_reply, current_program
from eft.records import Transition, Turn, score

VERSION = 2  # of the wording, which is among an evaluation's terms
_VERDICTS = {"imp": "Better.", "reg": "Worse.", "nc": "No change.", "invalid": "Failed.", "unscored": "Not scored."}
_KEPT = "Kept."
_UNDONE = "Undone."
_EDIT = f"{SEARCH}\nold line\n{DIVIDER}\nnew line\n{REPLACE}"
# Qwen's templates write an answer without its think block once a user has spoken again, but not after a tool's
# response. With results in these tags, Qwen3.5's earlier turns stay a prefix of its later ones.
_OPEN_RESULT = "<tool_response>\n"
_CLOSE_RESULT = "\n</tool_response>"
_FEEDBACK_CHARACTERS = 4000  # of each item; the end is kept, where a traceback names its error
_SHORT_FEEDBACK_CHARACTERS = 80
_ANSWER_CHARACTERS = 2000  # that stay in the history, of an answer that gave no program
_EDITED_LINES = 4  # that a short result repeats; longer ones than the feedback are left out
NUMBER = re.compile(r"(?<![\w.])(\d+\.\d+|\d+)(?![\w.])")
REMARK_WORDS = frozenset({"larger", "smaller", "won", "tie"})


@dataclass(frozen=True)
class Style:
    """How a conversation is worded."""

    rewrite: bool = False  # whether an answer is a whole program, and not an edit
    short: bool = False  # for models that train on a CPU


@dataclass(frozen=True)
class EditedLine:
    """A line that an earlier turn tried to change, as it stands now."""

    text: str
    remark: str  # if that turn changed one number in it: which of the two values did better

    def __str__(self) -> str:
        return f"{self.text} # {self.remark}" if self.remark else self.text


@dataclass(frozen=True)
class Conversation:
    """The prompt of a conversation's next turn, apart from the system message."""

    style: Style
    user: str
    history: tuple[Turn, ...] = ()
    edited: tuple[EditedLine, ...] = ()  # in the short style, since a tiny model loses track of them; the latest last

    @classmethod
    def open(
        cls, style: Style, program: str, language: str, fitness: float | None, feedback: Mapping[str, str]
    ) -> "Conversation":
        """The first turn, which shows the program."""
        lines = [*_fitness(fitness), *_feedback(feedback, style)]
        shown = f"# Current Program\n{FENCE}{language}\n{program}\n{FENCE}"
        parts = ["\n".join(lines), shown, f"# Task\n{_instruction(style)}"]
        return cls(style, "\n\n".join(part for part in parts if part))

    def after(self, transition: Transition, kept: bool, notes: Mapping[str, str] | None = None) -> "Conversation":
        """The next turn, which tells the model what came of its answer. `notes` follow the child's feedback."""
        outcome = transition.outcome
        answer = transition.reply.content
        if transition.child_code is None:
            answer = answer[:_ANSWER_CHARACTERS]
        feedback = {"error": transition.error} if transition.error else dict(transition.feedback)
        lines = [f"{_VERDICTS[outcome]} {_KEPT if kept else _UNDONE}"]
        if not self.style.short and outcome != "invalid":
            lines += _fitness(score(transition.child_metrics))
        edited = self.edited_after(transition, kept)
        result = "\n".join([*lines, *_feedback(feedback | dict(notes or {}), self.style), *map(str, edited)])
        if not self.style.short:
            result = _OPEN_RESULT + result + _CLOSE_RESULT
        return replace(self, user=result, history=(*self.history, Turn(self.user, answer)), edited=edited)

    def edited_after(self, transition: Transition, kept: bool) -> tuple[EditedLine, ...]:
        """The lines that the next turn repeats. An answer adds one if it changed just that line."""
        if not self.style.short or transition.parent_code is None or transition.child_code is None:
            return self.edited
        before = transition.parent_code.split("\n")
        after = transition.child_code.split("\n")
        program = after if kept else before
        edited = [line for line in self.edited if line.text in program]
        changed = [(old, new) for old, new in zip(before, after, strict=False) if old != new]
        if len(before) == len(after) and len(changed) == 1:
            old, new = changed[0]
            text = new if kept else old
            edited = [line for line in edited if line.text != text]
            if len(text) <= _SHORT_FEEDBACK_CHARACTERS:
                edited.append(EditedLine(text, _remark(old, new, transition.outcome)))
        return tuple(edited[-_EDITED_LINES:])


def _remark(old: str, new: str, outcome: str) -> str:
    """Whether the larger or the smaller value did better, if the two lines differ in one number alone."""
    old_parts = NUMBER.split(old)  # text and numbers in turn
    new_parts = NUMBER.split(new)
    if old_parts[::2] != new_parts[::2] or outcome == "unscored":
        return ""
    values = zip(map(float, old_parts[1::2]), map(float, new_parts[1::2]), strict=True)
    grew = [after > before for before, after in values if after != before]
    if len(grew) != 1:
        return ""
    if outcome == "nc":
        return "tie"
    return "larger won" if grew[0] == (outcome == "imp") else "smaller won"


def _instruction(style: Style) -> str:
    if style.short:
        change = "a whole new program a turn." if style.rewrite else f"one edit a turn:\n{_EDIT}"
        return f"Improve the fitness with {change}"
    rules = (
        "Improve the program's fitness over several turns. Each of your answers is run, and you are told the result. "
        "A change that is kept is part of the program from then on, and one that is undone is not. "
        "Answer each result with your next change."
    )
    if style.rewrite:
        return f"{rules}\n\nGive the whole new program, in one code block."
    return (
        f"{rules}\n\nGive a change as one or more blocks of this form. The lines to search for must match the "
        f"program as it then stands, exactly.\n\n{_EDIT}"
    )


def _fitness(fitness: float | None) -> list[str]:
    return [] if fitness is None else [f"Fitness: {fitness:.6g}"]


def _feedback(feedback: Mapping[str, str], style: Style) -> list[str]:
    limit = _SHORT_FEEDBACK_CHARACTERS if style.short else _FEEDBACK_CHARACTERS
    return [f"{name}: {str(text).strip()[-limit:]}" for name, text in feedback.items()]


@dataclass(frozen=True)
class PastEdit:
    """An earlier answer that gave a program, as a reader of the conversation knows it."""

    parent: str
    child: str
    better: bool


def replay(history: Sequence[Turn], user: str, rewrite: bool) -> tuple[str, list[PastEdit]]:
    """The program as it stands now, and the edits that were tried, from a prompt's text alone."""
    opening, *results = [*(turn.user for turn in history), user]
    program = current_program(opening) or ""
    edits = []
    for turn, result in zip(history, results, strict=True):
        verdict = result.removeprefix(_OPEN_RESULT).partition("\n")[0]
        try:
            child, _ = apply_reply(program, turn.answer, rewrite)
        except BadReply:
            continue
        edits.append(PastEdit(program, child, better=verdict.startswith(_VERDICTS["imp"])))
        if verdict.endswith(_KEPT):
            program = child
    return program, edits
