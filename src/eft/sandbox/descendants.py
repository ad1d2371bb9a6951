"""Finding, measuring and ending all the processes that a job has started."""

import ctypes
import os
import re
import signal
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

_PR_SET_CHILD_SUBREAPER = 36
_OWN_SHARE = re.compile(rb"^Pss_(?:Anon|Shmem): +(\d+) kB", re.MULTILINE)
_LIBC = ctypes.CDLL(None)
_KERNEL_LISTS_CHILDREN = Path("/proc/thread-self/children").exists()  # an option that nearly every kernel has


def adopt_orphans() -> None:
    """Become the parent of every descendant whose own parent ends, so that none is lost from sight."""
    _LIBC.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def living(first: int) -> list[psutil.Process]:
    """All descendants, after reaping the orphans that have ended. The process `first` is left for `kill_all`."""
    while (ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)) and ended.si_pid != first:
        os.waitpid(ended.si_pid, 0)
    processes = []
    for pid in walk(os.getpid()):
        with suppress(psutil.Error):  # it has just ended
            processes.append(psutil.Process(pid))
    return processes[1:]


def walk(first: int, leaving_out: Collection[int] = ()) -> Iterator[int]:
    """A process and its descendants, except those from `leaving_out` down. Children are listed after their parent."""
    pending = [first]
    while pending:
        if (pid := pending.pop()) not in leaving_out:
            yield pid
            pending += _children(pid)


def threads_of(pid: int) -> list[int]:
    try:
        return [int(thread.name) for thread in Path(f"/proc/{pid}/task").iterdir()]
    except OSError:  # it has just ended
        return []


def _children(pid: int) -> list[int]:
    """psutil reads every process of the machine for this, which would take time from a timed job on the same core."""
    children: list[int] = []
    if _KERNEL_LISTS_CHILDREN:
        for thread in threads_of(pid):
            with suppress(OSError):
                children += map(int, Path(f"/proc/{pid}/task/{thread}/children").read_bytes().split())
    else:
        with suppress(psutil.Error):
            children += [child.pid for child in psutil.Process(pid).children()]
    return children


def resident_bytes(processes: Sequence[psutil.Process]) -> int:
    """An upper bound on their memory, which is quick to get. It counts a page once for each process that has it."""
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            total += process.memory_info().rss
    return total


def used_bytes(processes: Sequence[psutil.Process]) -> int:
    """Their memory, with shared pages counted once and mapped files not at all. The kernel walks every page."""
    total = 0
    for process in processes:
        try:
            total += sum(map(int, _OWN_SHARE.findall(Path(f"/proc/{process.pid}/smaps_rollup").read_bytes()))) << 10
        except OSError:  # it has ended, or has closed its /proc folder to us
            total += resident_bytes([process])
    return total


def kill_all(first: int) -> int:
    """Kill and reap the process `first` and all that it started. Return its exit status."""
    with suppress(ProcessLookupError):
        os.killpg(first, signal.SIGKILL)
    os.kill(first, signal.SIGKILL)  # it may not have made its group yet
    status = os.waitstatus_to_exitcode(os.waitpid(first, 0)[1])
    with suppress(ChildProcessError):
        while True:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                kill_adopted()
    return status


def kill_adopted() -> None:
    """Kill and reap the children that are outside our session, with their groups, until there are none.

    A signal to a group reaches even a process that keeps forking and exiting. The children that it leaves behind,
    dead or alive, tell us its group.
    """
    while adopted := [child.pid for child in psutil.Process().children() if os.getsid(child.pid) != os.getsid(0)]:
        for pid in adopted:
            with suppress(ProcessLookupError):
                os.killpg(os.getpgid(pid), signal.SIGKILL)
            os.kill(pid, signal.SIGKILL)
        for pid in adopted:
            os.waitpid(pid, 0)
