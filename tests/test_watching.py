"""A search can be followed while it runs: in its log, in W&B, through `eft show`, and in best.py."""

import json
import os
import pty
import re
import subprocess
import threading
from copy import copy

import pytest

from eft.errors import UserError
from eft.identity import digest
from eft.search.failures import failure_reason
from eft.search.journal import read_transitions
from eft.search.progress import SearchState, read_results
from eft.search.results import AttemptCounts, SearchResult
from eft.search.status import task_statuses
from eft.tasks.task import TaskDescription
from tests.helpers import EFT, edit, own_task, read, run, wait_for
from tests.stand_in import StandIn, is_trivial

PROGRAM = "size = 5\nrun = lambda: size"
REPLIES = [
    {"content": edit("size = 5", "size = 7"), "reasoning": "Larger \x1b[2J[bold]."},
    {"content": "No idea."},
    {"content": edit("size = 5", "print('Here goes')\nsize = unknown")},
    {"content": edit("size = 5", "size = missing")},
    {"content": edit("size = 5", "size = 9")},
]


def attempt_of(body):
    return next(number for number in range(1, 20) if int(digest("toy/seed-0", number), 16) % 2**31 == body["seed"])


def command(server, folder):
    task = own_task(folder / "toy", PROGRAM)
    return ["eval", f"tasks={task}", "search=independent", "seeds=1", "iterations=5", *server.overrides]


def reply_to(body):
    return {"content": "Yes."} if is_trivial(body) else dict(REPLIES[attempt_of(body) - 1])


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("watched")
    with StandIn() as server:
        server.answer = reply_to
        run(*command(server, folder), f"out={folder / 'out'}")
    return folder / "out"


def shown(capsys, out, *overrides):
    capsys.readouterr()
    run("show", f"run={out}", *overrides)
    return capsys.readouterr().out


@pytest.mark.parametrize("on_a_terminal", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_running_search_is_seen_in_its_output_in_show_in_best_py_and_in_wandb(
    server, tmp_path, capsys, on_a_terminal
):
    released = threading.Event()
    server.answer = lambda body: (is_trivial(body) or attempt_of(body) < 5 or released.wait()) and reply_to(body)
    out = tmp_path / "out"
    reading, writing = pty.openpty() if on_a_terminal else os.pipe()
    variables = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "TERM": "xterm", "COLUMNS": "110"}
    arguments = [*EFT, *command(server, tmp_path), "wandb=true", f"out={out}"]
    row = r"toy +4/5 +5 +7 +1 +25% +NameError +[\d,]+ +\d+ s"
    with subprocess.Popen(arguments, stderr=writing, env=os.environ | variables) as process:
        try:
            os.close(writing)
            printed = ""
            while not re.search(row, printed):
                piece = os.read(reading, 4096)
                assert piece, printed
                printed += piece.decode(errors="replace")
            assert re.search(r"1 Imp, 25% valid, [\d,]+ per hour, about \d+ s left", printed)
            assert re.search(f"unfinished.*4 of 5 attempts.*{row}", shown(capsys, out), re.DOTALL)
            assert (out / "toy/seed-0/best.py").read_text() == PROGRAM.replace("5", "7")
            assert read_results(out).results[0].curve == [7, 7, 7, 7]
            assert "size = 7" in shown(capsys, out, "attempt=best", "parts=program")
        finally:
            released.set()
        wait_for(lambda: process.poll() is not None)
    os.close(reading)
    assert (process.returncode, (out / "toy/seed-0/best.py").read_text()) == (0, PROGRAM.replace("5", "9"))
    logged = logged_to_wandb(out)
    assert logged.items() >= {"attempts": 5, "toy/best": 9, "toy/valid_share": 0.4, "toy/seconds_left": 0}.items()
    assert logged["toy/commonest_failure"] == "NameError"


def logged_to_wandb(out):
    """The last step of the offline run."""
    from wandb.proto.wandb_internal_pb2 import Record

    (path,) = out.glob(".wandb/wandb/offline-run-*/*.wandb")
    data = path.read_bytes()[7:]  # after the header, each record has a checksum, its length and its kind
    step = None
    while data:
        length = int.from_bytes(data[4:6], "little")
        record = Record.FromString(data[7 : 7 + length])
        step = record.history.item or step
        data = data[7 + length :]
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in step}


def test_show_gives_a_finished_run_its_attempts_and_each_part_of_one(finished, capsys):
    assert re.search(r"stand-in: finished.*toy +5/5 +5 +9 +2 +40% +NameError", shown(capsys, finished), re.DOTALL)
    assert read(finished / "results.json")["results"][0]["failures"] == {"NameError": 2, "no edit": 1}
    assert re.search(r"0 +2 +0 +invalid +no edit", shown(capsys, finished, "task=toy"))
    first = shown(capsys, finished, "attempt=1")
    assert first.startswith("toy/seed-0, attempt 1, from the starting program: imp (5 → 7)")
    assert all(text in first for text in ("[system]\nGo high.", r"Larger \x1b[2J[bold].", "-size = 5\n+size = 7"))
    error = shown(capsys, finished, "attempt=3", "parts=error")
    assert re.match(r"NameError: name 'unknown'.*Here goes", error, re.DOTALL)


@pytest.mark.parametrize(
    ("mistake", "error"),
    [
        ("attempt=6", "has 5 attempts"),
        ("attempt=0", "from 1 on"),
        ("task=tyo", "such as toy"),
        ("seed=3 attempt=1", "has the seeds 0"),
        ("parts=diff", "needs attempt="),
        ("dropped=true", "for prepared data"),
        ("run=/no/such/run", "holds no search"),
    ],
)
def test_show_names_a_mistake(finished, mistake, error):
    with pytest.raises(UserError, match=error):
        run("show", f"run={finished}", *mistake.split())


def test_a_tasks_time_left_is_its_slowest_seeds():
    def state(seed, attempts, best, rate):
        result = SearchResult("low", seed, attempts, best, 9, [], {}, outcomes=AttemptCounts(nc=attempts))
        return SearchState(result, attempts_per_second=rate)

    tasks = dict.fromkeys(["low", "waiting"], TaskDescription("toy", False, None, None, "", False))
    states = [state(0, 100, 3, 50), state(1, 90, 4, 0.5), state(2, 40, 5, 1.5)]
    low, waiting = task_statuses(tasks, states, seeds=3, iterations=100)
    assert (low.best, low.per_hour, low.seconds_left, waiting.seconds_left) == (3, 7200, 40, None)
    assert task_statuses(tasks, states, seeds=4, iterations=100)[0].seconds_left == 100


def test_each_way_to_fail_has_its_reason(server, tmp_path):
    children = {
        "size = 6": None,
        "size = (": "SyntaxError",
        "raise ValueError('timed out')": "ValueError",
        "import os; os._exit(3)": "exited",
        "size = float('nan')": "invalid answer",
        "size = [1]": "invalid answer",
        "while 1: print('x' * 10**6)": "over a limit",
        "import time; time.sleep(60)": "timed out",
        "bytearray(2**50)": "out of memory",
        "#" * 300: "program too long",
    }
    replies = [({"content": edit("size = 5", child)}, reason) for child, reason in children.items()]
    replies.append(({"content": edit("absent", "")}, "edit does not match"))
    replies.append(({"content": "Well,", "finish_reason": "length"}, "reply cut off"))
    replies.append((400, "prompt refused"))
    server.answer = lambda body: {"content": "Yes."} if is_trivial(body) else copy(replies[attempt_of(body) - 1][0])
    limits = [f"iterations={len(replies)}", "sandbox.timeout=1", "search.max_code_length=300"]
    run(*command(server, tmp_path), *limits, f"out={tmp_path / 'out'}")
    transitions = read_transitions(tmp_path / "out/toy/seed-0/transitions.jsonl")
    assert list(map(failure_reason, transitions)) == [reason for _, reason in replies]
