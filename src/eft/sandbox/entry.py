"""Turns a fork of the server into a candidate's process."""

import os
import pickle
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from eft.sandbox import candidate
from eft.sandbox.job import SCRATCH_VARIABLES, Job

_CANDIDATE_SOURCE = Path(candidate.__file__).read_text(encoding="utf-8")


def keep_only(job: Job, *descriptors: int) -> None:
    """Close every inherited file but the standard three, the way to the job's broker, and these."""
    kept = {0, 1, 2, job.broker, *descriptors}
    # Some builds of Python have no close_range, and their `os.closerange` would try each of up to a billion numbers.
    for descriptor in {int(path.name) for path in Path("/proc/self/fd").iterdir()} - kept:
        with suppress(OSError):  # the listing's own descriptor is closed already
            os.close(descriptor)


def variables(job: Job, folder: Path) -> dict[str, str]:
    """The environment variables of a process of `job` that works in `folder`."""
    defaults = {"USER": "candidate"}  # /etc/passwd is not readable, and torch names its caches after the user
    # A pool of processes is by default as large as the machine, so on a large one it would break the job's limit.
    defaults[candidate.CPU_COUNT] = str(min(os.cpu_count() or 1, max(job.processes // 2, 1)))
    if job.confine and not job.access.gpu:
        defaults["JAX_PLATFORMS"] = "cpu"
    path = os.pathsep.join([str(job.python.parent), os.environ.get("PATH", os.defpath)])  # `python` is the job's
    own = dict.fromkeys(SCRATCH_VARIABLES, str(folder)) | {"PATH": path}
    return {**defaults, **os.environ, **own, **job.access.environment}


def enter(
    job: Job, folder: Path, readable: Sequence[Path] = (), memory_bytes: int | None = None, sessions: bool = True
) -> None:
    """Make `folder` this process's whole world, besides the system's libraries, the job's access and `readable`."""
    os.chdir(folder)
    os.environ.update(variables(job, folder))
    tempfile.tempdir = str(folder)
    if job.confine:
        from eft.sandbox import confine  # loading it needs libseccomp, which an unconfined run may lack

        confine.confine(job, folder.resolve(), readable, memory_bytes or job.memory_bytes, sessions)


def call_in_python(job: Job, function: Callable[..., None], descriptor: int, *arguments: Any) -> None:
    """Call a function of the `candidate` module: here, or in a new interpreter that replaces this process.

    A task's own variables also need a new one, since many are only read when a process starts.
    """
    if not (job.access.python or job.access.environment):
        function(descriptor, *arguments)
        return
    with tempfile.TemporaryFile(dir=".") as request:
        pickle.dump((function.__name__, (descriptor, *arguments)), request)
        request.seek(0)
        os.dup2(request.fileno(), 0)
    os.set_inheritable(descriptor, True)
    os.execv(job.python, [str(job.python), "-c", _CANDIDATE_SOURCE])
