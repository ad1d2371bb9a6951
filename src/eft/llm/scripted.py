"""A teacher without a model: it changes one number in the parent, at random."""

import random
import re

from eft.llm.mutator import Request
from eft.prompts import DIVIDER, FENCE, REPLACE, SEARCH, current_program
from eft.records import Reply

_NUMBER = r"(?<![\w.])(\d+\.\d+|\d+)(?![\w.])"
_ASSIGNMENT = re.compile(rf"^[ \t]*\w+ = -?{_NUMBER};?$", re.MULTILINE)
_SPREAD = 0.35  # of the logarithm of the factor


class ScriptedMutator:
    sampling = None

    async def reply(self, request: Request) -> Reply:
        parent = current_program(request.user) or ""
        stream = random.Random(request.seed)
        numbers = list(_ASSIGNMENT.finditer(parent)) or list(re.finditer(_NUMBER, parent))
        if not numbers:
            return Reply("The program has no number to change.", finish_reason="stop")
        number = stream.choice(numbers)
        start, end = number.span(1)
        child = parent[:start] + _nudge(number[1], stream) + parent[end:]
        if request.rewrite:
            return Reply(f"{FENCE}\n{child}\n{FENCE}", finish_reason="stop")
        line = parent.count("\n", 0, start)
        old = parent.split("\n")[line]
        new = child.split("\n")[line]
        return Reply("\n".join([SEARCH, old, DIVIDER, new, REPLACE]), finish_reason="stop")


def _nudge(text: str, stream: random.Random) -> str:
    while True:
        moved = float(text) * stream.lognormvariate(0, _SPREAD) if float(text) else stream.uniform(0, 2)
        if "." in text:
            new = repr(float(f"{moved:.{2 if moved < 1 else 3}g}"))
        else:
            new = str(round(moved + stream.uniform(-1, 1)))
        if float(new) != float(text) and float(new) > 0:
            return new
