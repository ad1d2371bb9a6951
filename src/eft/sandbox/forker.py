"""A clean process with the usual libraries loaded. It forks a supervisor per job, which forks the candidate.

A fork starts in milliseconds where a new interpreter takes half a second. The server never reads a job
itself, so no candidate can find another's code in its memory.
"""

import contextlib
import ctypes
import gc
import importlib
import json
import os
import pickle
import re
import runpy
import select
import shutil
import signal
import socket
import sys
import tempfile
import time
import traceback
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

import psutil

from eft.machine import is_full
from eft.sandbox import candidate, entry
from eft.sandbox.cell import Cell
from eft.sandbox.job import Job, Outcome
from eft.sandbox.stopwatch import Stopwatch

MAX_RESULT_BYTES = 16 << 20
MAX_OUTPUT_BYTES = 16 << 20
_KEPT_CHARACTERS = 2000
_POLL_SECONDS = 0.1
_STARVED_SHARE = 0.1  # of the time that it would have taken alone
_PR_SET_CHILD_SUBREAPER = 36
_LIBC = ctypes.CDLL(None)


def serve(control: socket.socket, confine: bool, preload: Sequence[str], hidden: Sequence[str]) -> None:
    """Fork for each connection that the client passes over `control`, until the client is gone."""
    for name in preload:
        importlib.import_module(name)
    if confine:
        importlib.import_module("eft.sandbox.confine").prepare(map(Path, hidden))
    gc.freeze()  # keeps the collector from dirtying, and so copying, the shared pages
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    control.send(b"ready")
    while descriptors := socket.recv_fds(control, 1, 3)[1]:
        if os.fork() == 0:
            try:
                control.close()
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                connection = socket.socket(fileno=descriptors[0])
                job = replace(pickle.load(connection.makefile("rb")), channel=tuple(descriptors[1:]))
                outcome = json.dumps(vars(_supervise(job, connection)), ensure_ascii=False)
                connection.sendall(outcome.encode(errors="replace"))  # an error message can hold half an emoji
                connection.close()  # exiting takes milliseconds, which the client need not wait for
            finally:
                os._exit(0)
        for descriptor in descriptors:
            os.close(descriptor)


def _supervise(job: Job, connection: socket.socket) -> Outcome:
    # As a subreaper we inherit the candidate's orphans, so they are counted and waited for.
    _LIBC.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    scratch = Path(tempfile.mkdtemp(prefix="eft-"))
    output_fd, output_end = os.pipe()
    result_fd, result_end = os.pipe()
    if (pid := os.fork()) == 0:
        _run(job, scratch, output_end, result_end)
    for descriptor in job.channel:
        os.close(descriptor)  # so that the partner sees the job end
    received = {output_fd: bytearray(), result_fd: bytearray()}
    stopwatch = Stopwatch()
    try:
        broken_limit = _watch(job, pid, connection, received, stopwatch)
    finally:
        starved = stopwatch.waited > _STARVED_SHARE * stopwatch.read([])
        status = _kill_all(pid)
        shutil.rmtree(scratch, ignore_errors=True)
    if is_full(scratch.parent):
        raise OSError("no room for scratch folders")  # which is no fault of the candidate's, so it must not be scored
    # The folder's name is random, and would make prompts that quote an error differ from run to run.
    output, answer = (re.sub(rb"%b(/tmp\w{8})?" % re.escape(bytes(scratch)), b".", each) for each in received.values())
    printed = output[-_KEPT_CHARACTERS:].decode(errors="replace")
    if broken_limit:
        return Outcome(error=broken_limit, timed_out=broken_limit.startswith("timed out"), output=printed)
    try:
        result = json.loads(answer)
        if "error" in result:
            return Outcome(error=str(result["error"])[:_KEPT_CHARACTERS] or "error", output=printed)
        return Outcome(value=result["value"], output=printed, starved=starved)
    except (ValueError, KeyError, TypeError, RecursionError):
        return Outcome(error=f"the program exited with status {status} before returning", output=printed)


def _run(job: Job, scratch: Path, output_fd: int, result_fd: int) -> NoReturn:
    """In a process group of its own, write what the candidate or its judge returns to `result_fd`."""
    try:
        os.setsid()
        os.dup2(output_fd, 1)
        os.dup2(output_fd, 2)
        entry.keep_only(result_fd, *job.channel)
        if job.core is not None:
            os.sched_setaffinity(0, [job.core])
        if job.judge is None:
            entry.enter(job, scratch)
            arguments = [*job.channel, *job.arguments]
            entry.call_in_python(job, candidate.answer_once, result_fd, job.files, job.entry, arguments)
        else:
            script = str(job.judge)
            candidate.report(result_fd, lambda: runpy.run_path(script)["judge"](Cell(job, scratch), **job.arguments[0]))
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


def _watch(
    job: Job, pid: int, connection: socket.socket, received: dict[int, bytearray], stopwatch: Stopwatch
) -> str | None:
    """Collect what the candidate writes until it exits, or name the limit that it breaks."""
    output, result = received.values()
    exited = os.pidfd_open(pid)
    last_count = time.monotonic()
    while True:
        ready = select.select([*received, exited, connection.fileno()], [], [], _POLL_SECONDS)[0]
        for descriptor in received.keys() & ready:
            received[descriptor] += os.read(descriptor, 1 << 16)
        if ready == [exited]:
            return None
        now = time.monotonic()
        if connection.fileno() in ready:
            return "the search ended"
        if len(output) > MAX_OUTPUT_BYTES:
            return f"printed more than {MAX_OUTPUT_BYTES >> 20} MB"
        if len(result) > MAX_RESULT_BYTES:
            return f"returned more than {MAX_RESULT_BYTES >> 20} MB"
        if now - last_count >= _POLL_SECONDS:
            last_count = now
            family = psutil.Process().children(recursive=True)
            if stopwatch.read(process.pid for process in family) > job.timeout:
                return f"timed out after {job.timeout:g} s"
            if len(family) > job.processes:
                return f"started more than {job.processes} processes"
            if len(family) > 1 and sum(map(_memory, family)) > job.memory_bytes:
                return f"used more than {job.memory_bytes / 2**30:g} GB"


def _memory(process: psutil.Process) -> int:
    try:
        return process.memory_info().rss
    except psutil.Error:
        return 0


def _kill_all(pid: int) -> int:
    """Kill and reap the candidate and all that it started. Return its exit status."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGKILL)
    os.kill(pid, signal.SIGKILL)  # it may not have made its group yet
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    with contextlib.suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                for process in psutil.Process().children():  # a judge's workers have groups of their own
                    with contextlib.suppress(ProcessLookupError):
                        os.killpg(os.getpgid(process.pid), signal.SIGKILL)
    return status


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])), **json.loads(sys.argv[2]))
