"""The records that cross the sandbox's boundary. Jobs go in as pickles; only JSON comes out."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from eft.sandbox.candidate import ADAPTER, PROGRAM, Invalid

__all__ = ["ADAPTER", "PROGRAM", "Access", "ForkerSetup", "Invalid", "Job", "Outcome"]

MAX_FILE_BYTES = 64 << 20
SCRATCH_VARIABLES = ("HOME", "TMPDIR")  # they always name the scratch folder, so nobody may set them
PID_BYTES = 4  # a supervisor sends its process id first


@dataclass(frozen=True)
class Access:
    """What one task's programs may use, beyond what every confined program may."""

    readable: tuple[Path, ...] = ()  # files and folders
    environment: Mapping[str, str] = field(default_factory=dict)  # variables to set
    python: Path | None = None  # the interpreter, if not this one
    gpu: bool = False  # the task needs one; it gets it only if the user has allowed that
    hidden: tuple[Path, ...] = ()  # files and folders inside readable ones that stay unreadable
    # A cluster needs to know these as well.
    from_user: tuple[str, ...] = ()  # the variables whose values are the user's, and so may be keys
    judge_reads: tuple[Path, ...] = ()  # files and folders that its judge reads, besides eft's own
    judge_writes: Path | None = None  # a folder among the judge's arguments, in which it leaves files


@dataclass(frozen=True)
class ForkerSetup:
    """What the processes that one server forks start with."""

    preload: tuple[str, ...] = ("numpy.random", "scipy.optimize", "scipy.spatial")
    hidden: tuple[str, ...] = ()  # folders of installed packages that candidates cannot read
    trusted: bool = False  # for judges alone, so it has the user's environment variables


@dataclass(frozen=True)
class Job:
    """A program to run, how to call it, and its limits."""

    files: Mapping[str, str | bytes]  # the candidate's folder. An adapter, if any, stands between us and it
    entry: str
    arguments: Sequence[Any]
    judge: Path | None  # a script of ours that runs the candidate itself, through a `Cell`
    timeout: float
    memory_bytes: int
    processes: int
    confine: bool
    access: Access = field(default_factory=Access)  # what the task asks for and the user grants, together
    hidden: tuple[Path, ...] = ()  # those of its task, and those among the libraries of its own interpreter
    core: tuple[int, ...] = ()  # the CPUs of the physical core that a timed job has; it runs on the first
    channel: tuple[int, ...] = ()  # pipes from and to the job's partner, as the server numbers them
    broker: int | None = None  # the socket on which a newly confined process reports to its supervisor
    timed: bool = False  # its score depends on speed, so it needs a core to itself
    rank: int = 0  # of the jobs that wait for a core, the lowest goes first

    @property
    def python(self) -> Path:
        return self.access.python or Path(sys.executable)


@dataclass(frozen=True)
class Outcome:
    """What a job returned, or why it failed."""

    value: Any = None  # what the entry point or the judge returned, as JSON's types
    error: str | None = None
    timed_out: bool = False
    output: str = ""  # the end of stdout and stderr
    starved: bool = False  # other programs took much of its time on a core
    denied: str = ""  # a sentence on what confinement denied, if anything. An error already ends with it
