"""The one exception that reaches users as a line of text."""

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class UserError(Exception):
    """Something the user can fix. The message names the file, key or task at fault and the way out."""


def first_line(error: BaseException) -> str:
    """A library's message cut to fit inside one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0] if lines else type(error).__name__


def first_problem(error: "ValidationError") -> str:
    """The first field at fault, and what is wrong with it."""
    problem = error.errors()[0]
    return f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}"


def last_error(log: str) -> str:
    """The line of another program's log that says why it died.

    The last errors of vLLM and of torch's launcher only point at an earlier one.
    """
    errors = [each for each in re.findall(r"\w+Error: .+", log) if not re.search("See root cause|ChildFailed", each)]
    return "".join((errors or log.strip().splitlines())[-1:])
