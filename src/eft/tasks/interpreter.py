"""A Python interpreter that the user chose for a task, in place of the one that runs eft."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from eft.errors import UserError
from eft.sandbox.grants import packages_of


@dataclass(frozen=True)
class Interpreter:
    path: Path  # not resolved, since a virtual environment's interpreter is a link
    packages: str  # its version and those of its packages, which stand for it wherever it has moved


def find_interpreter(python: str) -> Interpreter:
    """`python` is a path or a command."""
    found = shutil.which(Path(python).expanduser() if python.startswith("~") else python)
    if found is None:
        raise UserError(f"python={python} is not an executable")
    path = Path(found).absolute()
    return Interpreter(path, packages_of(path))
