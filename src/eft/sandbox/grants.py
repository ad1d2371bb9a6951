"""Settles what a job may use, from what its task asks for and what the user has granted."""

import importlib.util
import json
import os
import re
import site
import subprocess
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from eft.errors import UserError
from eft.machine import python_folders
from eft.sandbox.job import SCRATCH_VARIABLES, Access, Job

if TYPE_CHECKING:  # the server imports this module, and every fork of it would carry pydantic
    from eft.config import Limits

# In a folder of installed packages, these hold verifiers, evaluators, reference solutions and held-out tasks.
_HIDDEN_PACKAGES = ("eft", "galapagos/tasks")
_GPU_VARIABLES = ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "CUDA_HOME", "TRITON_LIBCUDA_PATH")
_KEY = re.compile(rb"api.?key", re.IGNORECASE)
_SHORTEST_SECRET = 8  # characters; shorter values are flags and counts, which turn up in any text
_ASK_INTERPRETER = """
import json, site, sys
assert sys.version_info >= (3, 8), "it is older"
packages = [*site.getsitepackages(), site.getusersitepackages()]
print(json.dumps([sys.executable, [sys.prefix, sys.base_prefix], packages]))
"""
_LIST_PACKAGES = """
import importlib.metadata, sys
packages = importlib.metadata.distributions()
print(sys.version_info, sorted(f"{each.metadata['Name']} {each.version}" for each in packages))
"""


@dataclass(frozen=True)
class Installation:
    """Where a Python and its libraries are."""

    executable: Path
    prefixes: tuple[str, ...]
    packages: tuple[str, ...]

    @property
    def folders(self) -> list[Path]:
        """What it reads, and the headers that compilers of its extensions read."""
        headers = [Path(prefix, "include") for prefix in self.prefixes]
        return [*python_folders(self.prefixes, self.packages), *headers]

    @property
    def hidden(self) -> list[Path]:
        paths = (Path(folder, name) for folder in self.packages for name in _HIDDEN_PACKAGES)
        return [path.resolve() for path in paths if path.exists()]


def own_installation() -> Installation:
    packages = (*site.getsitepackages(), site.getusersitepackages())
    return Installation(Path(sys.executable), (sys.prefix, sys.base_prefix), packages)


@cache
def installation_of(python: Path) -> Installation:
    """Ask it. `python` may be a script that starts the real one, as pyenv's are."""
    try:
        asked = subprocess.run([python, "-I", "-c", _ASK_INTERPRETER], capture_output=True, text=True)
        executable, prefixes, packages = json.loads(asked.stdout)
    except OSError as error:
        raise UserError(f"python={python} cannot be started: {error.strerror}") from None
    except (ValueError, TypeError):
        raise UserError(f"python={python} does not run as Python 3.8 or later: {asked.stderr.strip()[-200:]}") from None
    return Installation(Path(executable), tuple(prefixes), tuple(packages))


@cache
def packages_of(python: Path) -> str:
    """An interpreter's version and those of its packages."""
    listed = subprocess.run([python, "-I", "-c", _LIST_PACKAGES], capture_output=True, text=True)
    if listed.returncode:
        raise UserError(f"python={python} does not run as Python 3.8 or later: {listed.stderr.strip()[-200:]}")
    return listed.stdout


def package_folders(packages: Iterable[str]) -> tuple[str, ...]:
    """Where those of these packages that are installed lie."""
    found = filter(None, map(importlib.util.find_spec, sorted(packages)))
    places = (place for spec in found for place in spec.submodule_search_locations or [spec.origin or ""])
    return tuple(str(Path(place).resolve()) for place in places if place)


def users_variables(limits: "Limits") -> dict[str, str]:
    """The values of the variables that `sandbox.environment` names."""
    for name in limits.environment:
        if "=" in name:  # what follows may be a key, so it is not repeated
            raise UserError(f"sandbox.environment takes names only; export {name.partition('=')[0]} and name it there")
        if name not in os.environ:
            raise UserError(f"sandbox.environment names {name}, which is not set")
        if name in SCRATCH_VARIABLES:
            raise UserError(f"sandbox.environment names {name}, which is always the candidate's scratch folder")
    return {name: os.environ[name] for name in limits.environment}


def may_hold_keys(path: Path) -> bool:
    """Whether it is a dot file, or another scaffold's config that mentions a key."""
    if path.name.startswith("."):
        return True
    return path.match("config*.y*ml") and path.is_file() and bool(_KEY.search(path.read_bytes()))


def check_readable(limits: "Limits") -> None:
    for path in limits.readable:
        if not path.exists():
            raise UserError(f"sandbox.readable names {path}, which does not exist")


def grant(job: Job, limits: "Limits") -> Job:
    """The job as this machine runs it."""
    python = job.access.python
    hidden = (*job.access.hidden, *(installation_of(python).hidden if python else ()))
    return replace(job, access=granted(job.access, limits), hidden=hidden)


def granted(task: Access, limits: "Limits") -> Access:
    """All that the task's programs may use. Where both set a variable, the user's value holds."""
    interpreter = installation_of(task.python) if task.python else None
    gpu = task.gpu and limits.gpu
    variables = {name: value for name, value in task.environment.items() if name not in limits.environment}
    if gpu:
        variables |= {name: os.environ[name] for name in _GPU_VARIABLES if name in os.environ}
    return Access(
        readable=(*task.readable, *limits.readable, *(interpreter.folders if interpreter else ())),
        environment=variables,
        python=interpreter.executable if interpreter else None,
        gpu=gpu,
    )


def without_values(data: Any, variables: Mapping[str, str]) -> Any:
    """JSON data with `$NAME` in place of each variable's value, so that a program that prints a key records none."""
    if isinstance(data, str):
        for name, value in variables.items():
            if len(value) >= _SHORTEST_SECRET:
                data = data.replace(value, f"${name}")
    elif variables and isinstance(data, list):
        return [without_values(item, variables) for item in data]
    elif variables and isinstance(data, dict):
        return {key: without_values(item, variables) for key, item in data.items()}
    return data
