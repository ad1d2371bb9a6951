"""What happens in a candidate's own process."""

import importlib
import os
import random
import sys
import tempfile
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from eft.sandbox.job import ADAPTER, PROGRAM, Invalid, Job


def enter(
    job: Job, folder: Path, readable: Sequence[Path] = (), memory_bytes: int | None = None, tool: bool = False
) -> None:
    """Make `folder` this process's whole world, besides the system's libraries and `readable`."""
    os.chdir(folder)
    os.environ["HOME"] = os.environ["TMPDIR"] = tempfile.tempdir = str(folder)
    if job.confine:
        from eft.sandbox import confine  # loading it needs libseccomp, which an unconfined run may lack

        confine.limit_resources(memory_bytes or job.memory_bytes, job.processes)
        confine.confine(folder, readable, tool)


def keep_only(descriptor: int) -> None:
    """Close every inherited file but the standard three and this one."""
    os.closerange(3, descriptor)
    os.closerange(descriptor + 1, os.sysconf("SC_OPEN_MAX"))


def load(files: Mapping[str, str], entry: str) -> Any:
    """Write the files to the working folder, import the program, and return its entry point."""
    # A program that does not seed itself still gets the same score each time.
    random.seed(0)
    np.random.seed(0)
    for name, text in files.items():
        Path(name).write_text(text, encoding="utf-8", errors="replace")
    sys.path.insert(0, str(Path.cwd()))
    sys.dont_write_bytecode = True
    module = importlib.import_module(Path(ADAPTER if ADAPTER in files else PROGRAM).stem)
    if not hasattr(module, entry):
        raise Invalid(f"the program must define {entry}()")
    return getattr(module, entry)


def plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, range):
        return list(value)
    raise Invalid(f"return numbers, lists or arrays, not {type(value).__name__}")


def describe(error: BaseException) -> str:
    if isinstance(error, Invalid):
        return str(error)
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if Path(frame.filename).name == PROGRAM]
    return f"{type(error).__name__}: {error}" + (f" (line {frames[-1].lineno})" if frames else "")
