"""A Python interpreter that the user chose for a task, in place of the one that runs eft."""

import shutil
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from eft.errors import UserError

_LIST_PACKAGES = """
import importlib.metadata, sys
packages = importlib.metadata.distributions()
print(sys.version_info, sorted(f"{each.metadata['Name']} {each.version}" for each in packages))
"""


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
    return Interpreter(path, _installed_packages(path))


@cache
def _installed_packages(python: Path) -> str:
    listed = subprocess.run([python, "-I", "-c", _LIST_PACKAGES], capture_output=True, text=True)
    if listed.returncode:
        raise UserError(f"python={python} does not run as Python 3.8 or later: {listed.stderr.strip()[-200:]}")
    return listed.stdout
