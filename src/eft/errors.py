"""The one exception that reaches users as a line of text."""


class UserError(Exception):
    """Something the user can fix. The message names the file, key or task at fault and the way out."""


def first_line(error: BaseException) -> str:
    """A library's message cut to fit inside one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0] if lines else type(error).__name__
