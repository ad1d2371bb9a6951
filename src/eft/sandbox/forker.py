"""A clean process with the usual libraries loaded. It forks a supervisor per job, which forks the candidate.

A fork starts in milliseconds where a new interpreter takes half a second. The server never reads a job
itself, so no candidate can find another's code in its memory.
"""

import gc
import importlib
import json
import os
import pickle
import signal
import socket
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from eft.sandbox import descendants
from eft.sandbox.job import PID_BYTES, Job
from eft.sandbox.supervisor import supervise


def serve(control: socket.socket, confine: bool, preload: Sequence[str], hidden: Sequence[str]) -> None:
    """Fork for each connection that the client passes over `control`, until the client is gone."""
    for name in preload:
        importlib.import_module(name)
    if confine:
        importlib.import_module("eft.sandbox.confine").prepare(map(Path, hidden))
    gc.freeze()  # keeps the collector from dirtying, and so copying, the shared pages
    descendants.adopt_orphans()
    signal.signal(signal.SIGCHLD, lambda *_: _reap(os.WNOHANG))
    control.send(b"ready")
    with suppress(ConnectionResetError):  # the client has gone without reading that
        while descriptors := socket.recv_fds(control, 1, 3)[1]:
            if os.fork() == 0:
                control.close()
                _run_job(descriptors, confine)
            for descriptor in descriptors:
                os.close(descriptor)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    _reap(0)


def _reap(options: int) -> None:
    """Wait for supervisors. One that was killed has left its job's processes to us."""
    with suppress(ChildProcessError):
        while (ended := os.waitpid(-1, options))[0]:
            if os.WIFSIGNALED(ended[1]):
                handler = signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # it must not reap in the middle of this
                descendants.kill_adopted()
                signal.signal(signal.SIGCHLD, handler)


def _run_job(descriptors: Sequence[int], confine: bool) -> NoReturn:
    try:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        connection = socket.socket(fileno=descriptors[0])
        connection.sendall(os.getpid().to_bytes(PID_BYTES))  # the client chooses our CPUs, and the job inherits them
        job = replace(pickle.load(connection.makefile("rb")), channel=tuple(descriptors[1:]))
        answer = json.dumps(_outcome_or_failure(job, connection, confine), ensure_ascii=False)
        connection.sendall(answer.encode(errors="replace"))  # an error message can hold half an emoji
        connection.close()  # exiting takes milliseconds, which the client need not wait for
    finally:
        os._exit(0)


def _outcome_or_failure(job: Job, connection: socket.socket, confine: bool) -> object:
    """The outcome's fields and the calls that were denied, or the supervisor's own error as text."""
    try:
        outcome, denied_calls = supervise(job, connection, confine)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return [vars(outcome), denied_calls]


if __name__ == "__main__":
    serve(socket.socket(fileno=int(sys.argv[1])), **json.loads(sys.argv[2]))
    os._exit(0)  # the client waits, and unloading the libraries would take a tenth of a second
