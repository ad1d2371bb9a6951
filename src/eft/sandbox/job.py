"""The two records that cross the sandbox's boundary. Jobs go in as pickles; only JSON comes out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

PROGRAM = "program.py"
ADAPTER = "adapter.py"


class Invalid(Exception):
    """The answer breaks the task's rules. The message goes back to the model."""


@dataclass(frozen=True)
class Access:
    """What one task's programs may use, beyond what every confined program may."""

    readable: tuple[Path, ...] = ()  # files and folders
    environment: Mapping[str, str] = field(default_factory=dict)  # variables to set
    python: Path | None = None  # the interpreter, if not this one
    gpu: bool = False  # the task needs one; it gets it only if the user has allowed that


@dataclass(frozen=True)
class Job:
    """A program to run, how to call it, and its limits."""

    files: Mapping[str, str]  # the candidate's folder. An adapter, if there is one, stands between us and it
    entry: str
    arguments: Sequence[Any]
    judge: Path | None  # a script of ours that runs the candidate itself, through a `Cell`
    timeout: float
    memory_bytes: int
    processes: int
    confine: bool
    core: int | None = None  # the one core to run on
    channel: tuple[int, ...] = ()  # pipes from and to the job's partner, as the server numbers them


@dataclass(frozen=True)
class Outcome:
    """What a job returned, or why it failed."""

    value: Any = None  # what the entry point or the judge returned, as JSON's types
    error: str | None = None
    timed_out: bool = False
    output: str = ""  # the end of stdout and stderr
    starved: bool = False  # it spent much of its time waiting for a core
