"""The versions of what scores a task. The command's machine and each node describe their own, and must agree."""

import os
import platform
import shutil
import subprocess
from collections.abc import Iterable, Mapping
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Literal, NamedTuple

from eft.errors import UserError
from eft.identity import digest, digest_folder
from eft.machine import PACKAGE
from eft.sandbox import grants
from eft.sandbox.job import ForkerSetup, Job

# What tasks and their programs import. Libraries for training and serving may differ, or be missing.
LIBRARIES = """
    numpy scipy jax jaxlib optax networkx pandas sympy matplotlib h5py msgpack torch open-galapagos
    gymnasium ufal.pybox2d box2d mujoco minigrid highway-env gymnasium-robotics pygame-ce
    cvxpy ortools scikit-learn python-sat pot faiss-cpu hdbscan highspy ecos numba cryptography threadpoolctl shapely
""".split()
_SCORING_CODE = ("sandbox", "tasks")  # folders of the package
_TOOLS = {".cpp": "g++", ".rs": "rustc", ".js": "node"}  # by a program's suffix
_ABSENT = "missing"


class Dependency(NamedTuple):
    """One thing that can change a score."""

    kind: Literal["own", "library", "tool", "interpreter", "module", "variable"]
    name: str

    def __str__(self) -> str:
        forms = {"interpreter": "python={}", "module": "the module {}", "variable": "${}"}
        return forms.get(self.kind, "{}").format(self.name)


def of_every_job(variables: Iterable[str]) -> list[Dependency]:
    own = [Dependency("own", name) for name in ("Python", "the processor", "eft's code")]
    return [
        *own,
        *(Dependency("library", name) for name in LIBRARIES),
        *(Dependency("variable", name) for name in variables),
    ]


def of_job(job: Job, setup: ForkerSetup | None) -> list[Dependency]:
    """What this job needs besides."""
    needs = [Dependency("variable", name) for name in job.access.from_user]
    for suffix, tool in _TOOLS.items():
        if any(name.endswith(suffix) for name in job.files):
            needs.append(Dependency("tool", tool))
    if job.access.python:
        needs.append(Dependency("interpreter", str(job.access.python)))
    if setup and setup.trusted:  # a simulator, which may be the user's own and have no release
        packages = {name.partition(".")[0] for name in setup.preload} - {PACKAGE.name}
        needs += [Dependency("module", name) for name in sorted(packages)]
    return needs


def describe(needs: Iterable[Dependency]) -> dict[Dependency, str]:
    """Each need's version on this machine."""
    return {need: _version(need) for need in needs}


def differences(ours: Mapping[Dependency, str], theirs: Mapping[Dependency, str]) -> str:
    """A clause for each need that differs on a node, or nothing."""
    differing = (need for need in theirs if ours[need] != theirs[need])
    return "; ".join(f"{need} is {theirs[need]} there and {ours[need]} here" for need in differing)


def _version(need: Dependency) -> str:
    match need:
        case ("own", "Python"):
            return platform.python_version()
        case ("own", "the processor"):
            return platform.machine()
        case ("own", _):
            return _hash_of([PACKAGE / name for name in _SCORING_CODE], "*.py", "*.jinja")
        case ("library", name):
            try:
                return version(name).partition("+")[0]  # torch's build, such as +cpu, differs beside a GPU
            except PackageNotFoundError:
                return _ABSENT
        case ("tool", name) if shutil.which(name):
            flags = ["-dumpfullversion", "-dumpversion"] if name == "g++" else ["--version"]
            return subprocess.run([name, *flags], capture_output=True, text=True).stdout.strip()
        case ("interpreter", path) if shutil.which(path):
            try:
                return f"an environment with the hash {digest(grants.packages_of(Path(path)))[:8]}"
            except UserError:
                return "broken"
        case ("module", name) if folders := grants.package_folders([name]):
            return _hash_of(map(Path, folders), "*.py")
        case ("variable", name) if name in os.environ:
            return "set"  # its value may be a key, and stays where it is
    return _ABSENT


def _hash_of(places: Iterable[Path], *patterns: str) -> str:
    hashes = []
    for place in places:
        files = [path for pattern in patterns for path in place.rglob(pattern)] if place.is_dir() else [place]
        hashes.append(digest_folder(place.parent, files))
    return digest(hashes)[:8]
