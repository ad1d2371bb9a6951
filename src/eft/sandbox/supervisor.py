"""Runs one job in a process of its own, holds it to its limits, and leaves nothing of it behind."""

import json
import os
import re
import runpy
import select
import socket
import tempfile
import time
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from eft.machine import is_full
from eft.sandbox import candidate, descendants, entry, pidfd, privileges
from eft.sandbox.cell import Cell
from eft.sandbox.job import Job, Outcome
from eft.sandbox.stopwatch import CoreWatch, Stopwatch, waited_so_far

if TYPE_CHECKING:
    from eft.sandbox.broker import Broker

MAX_RESULT_BYTES = 16 << 20
MAX_OUTPUT_BYTES = 16 << 20
_KEPT_CHARACTERS = 2000
_POLL_SECONDS = 0.1
_EXACT_MEMORY_SECONDS = 0.5  # between two exact counts, which take about 10 ms for each GB
_FILE_COUNT_SECONDS = 0.5  # between two counts of the files, of which a build may have thousands
_LEAST_FILE_BYTES = 4096  # what even an empty file or folder counts as
_STARVED_SHARE = 0.1  # of the time that it would have taken alone


def supervise(job: Job, connection: socket.socket, confine: bool) -> tuple[Outcome, list[str]]:
    """The job's outcome, and what the broker denied it. It is stopped if the client hangs up `connection`."""
    descendants.adopt_orphans()
    poller = select.poll()
    with ExitStack() as cleanup:
        folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="eft-", ignore_cleanup_errors=True))
        scratch = Path(folder).resolve()
        broker = None
        if confine:
            from eft.sandbox.broker import Broker  # loading it needs libseccomp, which an unconfined run may lack

            broker = Broker(job, poller, cleanup)
            job = replace(job, broker=broker.entrance)
        core_watch = CoreWatch(job.core) if job.core else None
        output_fd, output_end = os.pipe()
        result_fd, result_end = os.pipe()
        if (pid := os.fork()) == 0:
            _run(job, scratch, output_end, result_end)
        for descriptor in job.channel:
            os.close(descriptor)  # so that the partner sees the job end
        try:
            if confine:
                privileges.match_confined_user()
            watch = _Watch(job, pid, scratch, output_fd, result_fd)
            broken_limit = watch.until_it_ends(poller, connection, broker)
        finally:
            status = descendants.kill_all(pid)
        if core_watch:
            watch.starved = core_watch.was_disturbed(watch.waited)
    if is_full(scratch.parent):
        raise OSError("no room in $TMPDIR")  # which is no fault of the candidate's, so it must not be scored
    return _outcome(watch, scratch, broken_limit, status), broker.denied if broker else []


def _run(job: Job, scratch: Path, output_fd: int, result_fd: int) -> NoReturn:
    """In a session of its own, write what the candidate or its judge returns to `result_fd`."""
    try:
        os.setsid()
        os.dup2(output_fd, 1)
        os.dup2(output_fd, 2)
        entry.keep_only(job, result_fd, *job.channel)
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


class _Watch:
    """Collects what a running job writes, and checks it against its limits."""

    def __init__(self, job: Job, pid: int, scratch: Path, output_fd: int, result_fd: int) -> None:
        self._job = job
        self._pid = pid
        self._scratch = scratch
        self.output = bytearray()
        self.result = bytearray()
        self._received = {output_fd: self.output, result_fd: self.result}
        self._stopwatch = Stopwatch()
        self._own_wait = waited_so_far(os.getpid())  # for a core, as of the last count
        self._has_brokered = False  # since the last count
        self._next_exact_memory = 0.0
        self._next_file_count = time.monotonic() + _FILE_COUNT_SECONDS
        self.starved = False

    @property
    def waited(self) -> float:
        return self._stopwatch.waited

    def until_it_ends(self, poller: select.poll, connection: socket.socket, broker: "Broker | None") -> str | None:
        """Wait until the job exits, or name the limit that it breaks."""
        exited = pidfd.open_process(self._pid)
        for descriptor in (*self._received, exited, connection.fileno()):
            poller.register(descriptor, select.POLLIN)
        next_count = time.monotonic() + _POLL_SECONDS
        while True:
            ready = dict(poller.poll(_POLL_SECONDS * 1000))
            if exited in ready and ready.keys().isdisjoint(self._received):
                last_seen = descendants.living(self._pid) if self._job.core else []
                seconds = self._stopwatch.read(process.pid for process in last_seen)
                self.starved = self.waited > _STARVED_SHARE * seconds
                return None
            for descriptor, events in ready.items():
                if descriptor == connection.fileno():
                    return "the search ended"
                if descriptor in self._received:
                    self._received[descriptor] += os.read(descriptor, 1 << 16)
                elif broker and descriptor != exited:
                    broker.serve(descriptor, events)
                    self._has_brokered = True
            if len(self.output) > MAX_OUTPUT_BYTES:
                return f"printed more than {MAX_OUTPUT_BYTES >> 20} MB"
            if len(self.result) > MAX_RESULT_BYTES:
                return f"returned more than {MAX_RESULT_BYTES >> 20} MB"
            if time.monotonic() >= next_count:
                if broken_limit := self._count() or self._count_files(broker):
                    return broken_limit
                next_count = time.monotonic() + _POLL_SECONDS

    def _count(self) -> str | None:
        job = self._job
        processes = descendants.living(self._pid)
        own_wait = waited_so_far(os.getpid())
        if self._has_brokered:
            self._stopwatch.excuse(own_wait - self._own_wait)
        self._own_wait = own_wait
        self._has_brokered = False
        if self._stopwatch.read(process.pid for process in processes) > job.timeout:
            return f"timed out after {job.timeout:g} s"
        if len(processes) > job.processes:
            return f"started more than {job.processes} processes"
        if time.monotonic() >= self._next_exact_memory and descendants.resident_bytes(processes) > job.memory_bytes:
            if descendants.used_bytes(processes) > job.memory_bytes:
                return f"used more than {job.memory_bytes / 2**30:g} GB"
            self._next_exact_memory = time.monotonic() + _EXACT_MEMORY_SECONDS
        return None

    def _count_files(self, broker: "Broker | None") -> str | None:
        """A job's files may be as large as its memory. A full disk would stop the other jobs too."""
        if time.monotonic() < self._next_file_count:
            return None
        sizes = _file_sizes([self._scratch, *(broker.private_folders if broker else ())])
        if any(total > self._job.memory_bytes for total in accumulate(sizes)):
            return f"wrote more than {self._job.memory_bytes / 2**30:g} GB"
        self._next_file_count = time.monotonic() + _FILE_COUNT_SECONDS
        return None


def _file_sizes(folders: list[Path]) -> Iterator[int]:
    """The bytes of everything in the folders. Links are not followed."""
    waiting = list(map(str, folders))
    while waiting:
        with suppress(OSError), os.scandir(waiting.pop()) as entries:  # the job may remove a file meanwhile
            for each in entries:
                if each.is_dir(follow_symlinks=False):
                    waiting.append(each.path)
                yield max(each.stat(follow_symlinks=False).st_size, _LEAST_FILE_BYTES)


def _outcome(watch: _Watch, scratch: Path, broken_limit: str | None, status: int) -> Outcome:
    # The folder's name is random, and would make prompts that quote an error differ from run to run.
    name = re.compile(rb"%b(/tmp\w{8})?" % re.escape(bytes(scratch)))
    printed = name.sub(b".", watch.output)[-_KEPT_CHARACTERS:].decode(errors="replace")
    if broken_limit:
        return Outcome(error=broken_limit, timed_out=broken_limit.startswith("timed out"), output=printed)
    try:
        result = json.loads(name.sub(b".", watch.result))
        if "error" in result:
            return Outcome(error=str(result["error"])[:_KEPT_CHARACTERS] or "error", output=printed)
        return Outcome(value=result["value"], output=printed, starved=watch.starved)
    except (ValueError, KeyError, TypeError, RecursionError):
        return Outcome(error=f"the program exited with status {status} before returning", output=printed)
