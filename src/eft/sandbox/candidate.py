"""What happens in a candidate's own process."""

import importlib
import os
import random
import sys
import tempfile
import traceback
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from eft.machine import write_files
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


def keep_only(*descriptors: int) -> None:
    """Close every inherited file but the standard three and these."""
    for low, high in pairwise([2, *sorted(descriptors), os.sysconf("SC_OPEN_MAX")]):
        os.closerange(low + 1, high)


def seed_generators(seed: int) -> None:
    """Make a program that does not seed itself give the same answer each time."""
    random.seed(seed)
    np.random.seed(seed)
    # Where `default_rng()` and its kin get their entropy.
    np.random.bit_generator.randbits = random.Random(seed).getrandbits  # type: ignore[attr-defined]


def load(files: Mapping[str, str], entry: str) -> Any:
    """Write the files to the working folder, import the program, and return its entry point."""
    seed_generators(0)
    write_files({name: text.encode(errors="replace") for name, text in files.items()}, Path())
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


def describe(error: BaseException, program: str = PROGRAM) -> str:
    if isinstance(error, Invalid):
        return str(error)
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if Path(frame.filename).name == program]
    return f"{type(error).__name__}: {error}" + (f" (line {frames[-1].lineno})" if frames else "")
