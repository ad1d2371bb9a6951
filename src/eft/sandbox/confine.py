"""Takes away the calling process's access to everything but a scratch folder.

Landlock limits files and signals, seccomp stops the system calls that Landlock does not cover, and rlimits
cap resources. None of them needs root or user namespaces, which Ubuntu 24.04 and containers withhold.
"""

import resource
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

import landlockpy

from eft.machine import PACKAGE, cache_dir, usable_cores
from eft.sandbox import broker, paths, privileges, syscalls
from eft.sandbox.grants import own_installation
from eft.sandbox.job import MAX_FILE_BYTES, Job

# Threads that a process may have, and that others may start on the machine while it runs.
_THREADS = 512
_THREADS_PER_CORE = 16

_hidden = {PACKAGE}  # verifiers hold hidden answers


def prepare(hidden: Iterable[Path] = ()) -> None:
    """Do once, before forking, what every candidate would otherwise repeat. None will read `hidden`."""
    _hidden.update(hidden, own_installation().hidden, [cache_dir("").resolve()])
    if not landlockpy.supported():
        raise OSError("this kernel has no Landlock (Linux 5.13 or later)")
    _system_rules()
    _filters(gpu=False)


def confine(job: Job, scratch: Path, readable: Sequence[Path], memory_bytes: int, sessions: bool) -> None:
    """Limit this process to `scratch`, the job's access and `readable`. Without `sessions` it stays in its group.

    This cannot be undone, and every child inherits it. Call it before any thread starts.
    """
    gpu = job.access.gpu
    hidden = _hidden.union(job.hidden)
    rules = [*_system_rules(), *paths.reading([*job.access.readable, *readable], hidden)]
    if gpu:
        rules += paths.gpu_rules(hidden)
    brokered, plain = _filters(gpu=gpu)
    # CUDA maps far more than it uses, so only the supervisor's count limits its memory.
    _limit_resources(None if gpu else memory_bytes, job.processes)
    paths.restrict(scratch, rules)
    privileges.drop()
    listener = syscalls.restrict(None if job.broker is None else brokered, plain)
    if job.broker is not None:
        broker.hand_over(job.broker, listener, scratch, sessions)


@cache
def _system_rules() -> list[paths.Rule]:
    return paths.system_rules(_hidden)


@cache
def _filters(gpu: bool) -> tuple[bytes, bytes]:
    return syscalls.compiled(brokered=True, gpu=gpu), syscalls.compiled(brokered=False, gpu=gpu)


def _limit_resources(memory_bytes: int | None, processes: int) -> None:
    # RLIMIT_NPROC counts all of the user's threads, of which the machine's total is an upper bound. That
    # stops a fork bomb between two of the supervisor's exact counts.
    running = int(Path("/proc/loadavg").read_text().split()[3].split("/")[1])
    limits = {
        resource.RLIMIT_NPROC: running + processes + _THREADS + _THREADS_PER_CORE * usable_cores(),
        resource.RLIMIT_FSIZE: MAX_FILE_BYTES,
        resource.RLIMIT_CORE: 0,
    }
    if memory_bytes:
        limits[resource.RLIMIT_DATA] = memory_bytes
    for kind, limit in limits.items():
        hard = resource.getrlimit(kind)[1]
        lowest = limit if hard == resource.RLIM_INFINITY else min(limit, hard)
        resource.setrlimit(kind, (lowest, lowest))
