"""The one exception that reaches users as a line of text."""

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
