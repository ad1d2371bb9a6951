"""Teachers without a model. Each changes one number in the parent: at random, or by a rule that reads the history."""

import random
import re
from collections.abc import Sequence
from dataclasses import dataclass

from eft.conversation import NUMBER, PastEdit, replay
from eft.llm.mutator import Request
from eft.prompts import DIVIDER, FENCE, REPLACE, SEARCH
from eft.records import Reply

_ASSIGNMENT = re.compile(rf"^[ \t]*\w+ = -?{NUMBER.pattern};?$", re.MULTILINE)
_SPREAD = 0.35  # of the logarithm of the factor


@dataclass(frozen=True)
class Move:
    """Which of a program's numbers to change, and which way."""

    place: int  # among the program's numbers
    up: bool | None = None  # None is either way


class ScriptedMutator:
    """Changes one number at random."""

    sampling = None

    async def reply(self, request: Request) -> Reply:
        parent, edits = replay(request.history, request.user, request.rewrite)
        stream = random.Random(request.seed)
        numbers = _numbers(parent)
        if not numbers:
            return Reply("The program has no number to change.", finish_reason="stop")
        move = self.choose(len(numbers), edits, stream)
        start, end = numbers[move.place].span(1)
        child = parent[:start] + _nudge(parent[start:end], move.up, stream) + parent[end:]
        if request.rewrite:
            return Reply(f"{FENCE}\n{child}\n{FENCE}", finish_reason="stop")
        line = parent.count("\n", 0, start)
        old = parent.split("\n")[line]
        new = child.split("\n")[line]
        return Reply("\n".join([SEARCH, old, DIVIDER, new, REPLACE]), finish_reason="stop")

    def choose(self, count: int, edits: Sequence[PastEdit], stream: random.Random) -> Move:
        return Move(stream.randrange(count))


class RuleMutator(ScriptedMutator):
    """Repeats a change that helped and reverses one that hurt. When neither way helps, it takes another number.

    It knows only what a conversation's text shows, so with a single prompt it is the random mutator.
    """

    def choose(self, count: int, edits: Sequence[PastEdit], stream: random.Random) -> Move:
        last = _move_of(edits[-1]) if edits else None
        if last is None or last.place >= count:
            return super().choose(count, edits, stream)
        if edits[-1].better:
            return last
        before = _move_of(edits[-2]) if len(edits) > 1 else None
        if before is None or before.place != last.place:
            return Move(last.place, not last.up)
        others = [place for place in range(count) if place != last.place]
        return Move(stream.choice(others or [last.place]))


def scripted_mutator(scripted: bool | str) -> ScriptedMutator:
    """The mutator that `scripted=` names."""
    return RuleMutator() if scripted == "rule" else ScriptedMutator()


def _numbers(program: str) -> list[re.Match[str]]:
    """The numbers that are assigned to a name, or else all of them."""
    return list(_ASSIGNMENT.finditer(program)) or list(NUMBER.finditer(program))


def _move_of(edit: PastEdit) -> Move | None:
    """What an earlier edit did, if it changed one number."""
    old = [float(number[1]) for number in _numbers(edit.parent)]
    new = [float(number[1]) for number in _numbers(edit.child)]
    if len(old) != len(new):
        return None
    changed = [place for place in range(len(old)) if old[place] != new[place]]
    return Move(changed[0], new[changed[0]] > old[changed[0]]) if len(changed) == 1 else None


def _nudge(text: str, up: bool | None, stream: random.Random) -> str:
    """Another positive number near this one."""
    if up is False and float(text) <= (0 if "." in text else 1):  # there is none below it
        up = None
    while True:
        moved = float(text) * stream.lognormvariate(0, _SPREAD) if float(text) else stream.uniform(0, 2)
        if "." in text:
            new = repr(float(f"{moved:.{2 if moved < 1 else 3}g}"))
        else:
            new = str(round(moved + stream.uniform(-1, 1)))
        if float(new) != float(text) and float(new) > 0 and up in (None, float(new) > float(text)):
            return new
