"""What happens in a candidate's own process, and the two records that cross its boundary.

Jobs go in as pickles. Only JSON comes out.
"""

import json
import os
import random
import sys
import tempfile
import traceback
import types
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import numpy as np


@dataclass(frozen=True)
class Job:
    code: str
    entry: str
    arguments: Sequence[Any]
    timeout: float
    memory_bytes: int
    processes: int
    confine: bool


@dataclass(frozen=True)
class Outcome:
    value: Any = None  # what the entry point returned, as JSON's types
    error: str | None = None
    timed_out: bool = False
    output: str = ""  # the end of stdout and stderr


def run(job: Job, scratch: Path, output_fd: int, result_fd: int) -> NoReturn:
    """Call the job's entry point in this freshly forked process, and write what it returns to `result_fd`."""
    try:
        _isolate(job, scratch, output_fd, result_fd)
        candidate = os.getpid()
        try:
            result = json.dumps({"value": _call(job)}, default=_plain)
        except BaseException as error:
            result = json.dumps({"error": _describe(error)})
        if os.getpid() == candidate:  # a process that the candidate forked returns here too
            with os.fdopen(result_fd, "w") as file:
                file.write(result)
            sys.stdout.flush()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


def _isolate(job: Job, scratch: Path, output_fd: int, result_fd: int) -> None:
    os.setsid()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(output_fd, 1)
    os.dup2(output_fd, 2)
    os.closerange(3, result_fd)
    os.closerange(result_fd + 1, os.sysconf("SC_OPEN_MAX"))
    os.chdir(scratch)
    os.environ["HOME"] = os.environ["TMPDIR"] = tempfile.tempdir = str(scratch)
    if job.confine:
        from eft.sandbox import confine  # loading it needs libseccomp, which an unconfined run may lack

        confine.limit_resources(job.memory_bytes, job.processes)
        confine.confine(scratch)


def _call(job: Job) -> Any:
    # A program that does not seed itself still gets the same score each time.
    random.seed(0)
    np.random.seed(0)
    Path("program.py").write_text(job.code, encoding="utf-8")
    module = sys.modules["program"] = types.ModuleType("program")
    module.__file__ = "program.py"
    exec(compile(job.code, module.__file__, "exec"), vars(module))
    if job.entry not in vars(module):
        raise NameError(f"the program must define {job.entry}()")
    return vars(module)[job.entry](*job.arguments)


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"return numbers, lists or arrays, not {type(value).__name__}")


def _describe(error: BaseException) -> str:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == "program.py"]
    return f"{type(error).__name__}: {error}" + (f" (line {frames[-1].lineno})" if frames else "")
