"""What the benchmarks share: running a command for its time and memory, and naming the machine."""

import os
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from statistics import median

import psutil

from eft.machine import usable_cores


def run(
    *commands: Sequence[object], env: Mapping[str, str] | None = None, watch_memory: bool = True, may_fail: bool = False
) -> tuple[float, float]:
    """Run the commands at once. Return wall seconds, and the peak GB of all their processes together."""
    with tempfile.TemporaryFile("w+") as log:
        started = time.perf_counter()
        peak = 0
        environment = {**os.environ, **(env or {})}
        running = [psutil.Popen(list(map(str, each)), stdout=log, stderr=log, env=environment) for each in commands]
        for process in running:
            while process.poll() is None:
                peak = max(peak, sum(map(_memory, running))) if watch_memory else 0
                with suppress(psutil.TimeoutExpired):
                    process.wait(0.1)
            if process.returncode and not may_fail:
                log.seek(0)
                raise SystemExit(f"{log.read()}\nfailed: {process.args}")
        return time.perf_counter() - started, peak / 2**30


def _memory(root: psutil.Process) -> int:
    """Proportional set size, so that pages shared by forks count once."""
    total = 0
    with suppress(psutil.Error):
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.Error):
                total += process.memory_full_info().pss
    return total


def spread(values: Sequence[float], spec: str = ",.0f") -> str:
    return f"{median(values):{spec}} ({min(values):{spec}}–{max(values):{spec}})"


def machine() -> str:
    cpu = next(
        line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith(("model name", "CPU part"))
    )
    return f"{cpu.partition(':')[2].strip()}, {usable_cores()} cores, {psutil.virtual_memory().total / 2**30:.0f} GB"
