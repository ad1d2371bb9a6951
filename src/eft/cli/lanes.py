"""Runs a pipeline's steps side by side, each on cores of its own, which suits models too small to use many."""

import os
import re
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from eft.cli.fork_server import Fork, ForkServer
from eft.cli.steps import Checked, Step, announce, end_with_us, environment, recheck_after
from eft.terminal import duration, say

_POLL_SECONDS = 0.1


class _Lane:
    """Some cores, on which one step runs at a time."""

    def __init__(self, cores: list[int]) -> None:
        self._cores = cores
        self._variables = environment() | {"OMP_NUM_THREADS": str(len(cores))}
        # Its own, since libraries count their threads as they are imported.
        self.server = ForkServer(self._variables, self._enter)

    def start(self, step: Step, log: Path, accelerate: Path | None) -> subprocess.Popen[bytes] | Fork:
        with log.open("wb") as file:
            if step.should_fork(accelerate):
                return self.server.fork(step.arguments, log)
            command = step.command(accelerate)
            return subprocess.Popen(command, env=self._variables, preexec_fn=self._enter, stdout=file, stderr=file)

    def _enter(self) -> None:
        end_with_us()
        os.sched_setaffinity(0, self._cores)


@dataclass(frozen=True)
class _Running:
    """A step in its lane."""

    number: int
    step: Step
    lane: _Lane
    process: subprocess.Popen[bytes] | Fork
    log: Path
    began: float


def reads_from(step: Step, earlier: Step, out: Path) -> bool:
    """Whether a step names the earlier one's folder, a path in it or above it, or a pattern that may match it."""
    written = str(earlier.out)
    named = re.findall(rf"""{re.escape(str(out))}[^\s,'"*?\[\]{{}}]*""", " ".join(step.overrides))
    return any(written.startswith(path) or Path(path).is_relative_to(written) for path in named)


def run_in_lanes(checked: Sequence[Checked], lanes: int, out: Path, accelerate: Path | None) -> None:
    """Share out the cores among the lanes, and run the unfinished steps in them."""
    cores = sorted(os.sched_getaffinity(0))
    free = [_Lane(cores[lane::lanes]) for lane in range(lanes)]
    with ExitStack() as stack:
        for lane in free:
            stack.callback(lane.server.close)
        _run_all(checked, free, out, accelerate)


def _run_all(checked: Sequence[Checked], free: list[_Lane], out: Path, accelerate: Path | None) -> None:
    """Start the first step whose inputs are ready whenever a lane is free. After a failure, no more are started."""
    unfinished = {number: each.step for number, each in enumerate(checked, 1) if not each.finished}
    running: list[_Running] = []
    failed: list[Step] = []

    def is_ready(number: int) -> bool:
        earlier = [step for other, step in unfinished.items() if other < number]
        is_waiting = all(each.number != number for each in running)
        return is_waiting and not any(reads_from(unfinished[number], step, out) for step in earlier)

    while running or (unfinished and not failed):
        while free and not failed and (number := next(filter(is_ready, unfinished), None)):
            announce(number, checked)
            running.append(_start(number, unfinished[number], free.pop(), out, accelerate))
        ended = _wait_for_one(running)
        running.remove(ended)
        free.append(ended.lane)
        del unfinished[ended.number]
        say(f"\n[{ended.number}/{len(checked)}] ended after {duration(time.monotonic() - ended.began)}:")
        sys.stdout.write(ended.log.read_text(encoding="utf-8", errors="replace"))
        if ended.process.returncode:
            failed.append(ended.step)
        else:
            recheck_after(ended.step, list(unfinished.values()))
    if failed:
        raise failed[0].failure()


def _start(number: int, step: Step, lane: _Lane, out: Path, accelerate: Path | None) -> _Running:
    """Start a step. Its output goes to a file, and is shown whole when it ends."""
    log = out / f".step-{number}.log"
    say(f"Its progress is in {log}")
    return _Running(number, step, lane, lane.start(step, log, accelerate), log, time.monotonic())


def _wait_for_one(running: Sequence[_Running]) -> _Running:
    while not (ended := [each for each in running if each.process.poll() is not None]):
        time.sleep(_POLL_SECONDS)
    return ended[0]
