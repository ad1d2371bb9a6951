import asyncio
import itertools
import os
import random
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor

import psutil
import pytest
from openevolve import process_parallel
from openevolve.config import Config
from openevolve.database import Program, ProgramDatabase

from eft.config import TaskSources
from eft.errors import UserError
from eft.identity import digest
from eft.search.parents.islands import _OrderedSet
from eft.tasks.suites import resolve
from tests.helpers import EFT, ROOT, edit, lines, read, run, wait_for
from tests.stand_in import mutate

TASK = "interpolation_nodes_7"  # a third of its mutants are invalid, so prompts carry feedback


def search(out, *overrides, iterations=6):
    run("eval", f"tasks={TASK}", "seeds=1", f"iterations={iterations}", f"out={out}", *overrides)
    return journal(out)


def journal(out):
    return lines(out / TASK / "seed-0" / "transitions.jsonl")


class Replay:
    """Stands in for the stock controller's process pool, model and evaluator, with one of our journals."""

    def __init__(self, rows):
        self.rows, self.prompts = rows, []

    def submit(self, function, iteration, *arguments):
        self.row, state, future = self.rows[iteration - 1], random.getstate(), Future()
        random.seed(f"0:{iteration}")
        with ThreadPoolExecutor(1) as thread:
            future.set_result(thread.submit(function, iteration, *arguments).result())
        random.setstate(state)
        return future

    def reseed(self, _):
        pass

    async def generate_with_context(self, system_message, messages):
        self.prompts.append((system_message, messages[0]["content"]))
        return self.row["reply"]["content"]

    async def evaluate_program(self, *_):
        return self.row["child_metrics"]

    def get_pending_artifacts(self, _):
        return self.row["feedback"]


@pytest.mark.parametrize("mode", ["diff", "rewrite"])
def test_prompts_are_those_of_the_stock_controller(tmp_path, monkeypatch, mode):
    ours = search(tmp_path, "scripted=true", f"search.mode={mode}", "search.migration_interval=4", iterations=60)
    (task,) = resolve([TASK], TaskSources())
    config = Config(language="python", diff_based_evolution=mode == "diff")
    config.prompt.system_message, config.database.migration_interval = task.statement, 4
    database, replay = ProgramDatabase(config.database), Replay(ours)
    database.islands, database.archive = [_OrderedSet() for _ in database.islands], _OrderedSet()
    random.seed(0)
    database.add(Program(id="start", code=task.program, metrics=ours[0]["parent_metrics"]))
    controller = process_parallel.ProcessParallelController(config, "unused.py", database)
    controller.executor = replay
    worker = {"config": config, "llm_ensemble": replay, "evaluator": replay, "prompt_sampler": None}
    for name, value in worker.items():
        monkeypatch.setattr(process_parallel, f"_worker_{name}", value, raising=False)
    asyncio.run(controller.run_evolution(1, len(ours)))
    assert replay.prompts == [(row["system"], row["user"]) for row in ours]
    assert any("Last Execution Output" in row["user"] for row in ours)
    assert database.last_migration_generation > 0


def test_a_seed_repeats_whatever_runs_beside_it_and_seeds_differ(tmp_path):
    alone = search(tmp_path / "alone", "scripted=true", iterations=30)
    beside = search(tmp_path / "beside", "scripted=true", f"tasks=[tammes_14,{TASK}]", "seeds=2", iterations=30)
    assert alone == beside
    other_seed = lines(tmp_path / "beside" / TASK / "seed-1" / "transitions.jsonl")
    assert [row["reply"] for row in other_seed] != [row["reply"] for row in alone]
    (result,) = read(tmp_path / "alone/results.json")["results"]
    assert (result["task"], result["seed"], result["attempts"]) == (TASK, 0, 30)
    assert result["best"] == min(row["child_metrics"].get("value", 1e9) for row in alone) < result["initial"]


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content", "inline"])
def test_reasoning_is_kept_and_its_edits_are_not_applied(server, tmp_path, field):
    thought, answer = edit("    bend = 0.55", "    bend = 9"), edit("    reach = 0.85", "    reach = 1.0")
    message = (
        {"content": f"{thought}\n</think>\n{answer}"} if field == "inline" else {"content": answer, field: thought}
    )
    server.answer = lambda _: dict(message)
    (row,) = search(tmp_path, *server.overrides, iterations=1)
    tokens = server.usage(server.requests[0])
    assert row["reply"] == {"content": answer, "reasoning": thought, "finish_reason": "stop", "context": None, **tokens}
    assert row["child_code"] == row["parent_code"].replace("0.85", "1.0")
    assert server.requests[0].items() >= {"temperature": 0.7, "top_p": 0.95, "max_tokens": 30000}.items()


@pytest.mark.parametrize(
    ("message", "error"),
    [
        ({"content": "No idea."}, "no SEARCH/REPLACE"),
        ({"content": None}, "no SEARCH/REPLACE"),
        ({"content": edit("    bend = 0.55", "    bend = 1") + "\n" + edit("absent", "")}, "1 of 2"),
        ({"content": edit("    bend = 0.55", "    bend = 1"), "finish_reason": "length"}, "cut off"),
    ],
)
def test_a_bad_reply_spends_an_attempt(server, tmp_path, message, error):
    server.answer = lambda _: dict(message)
    rows = search(tmp_path, *server.overrides)
    assert len(rows) == len(server.requests) == 6
    assert all(error in row["error"] and row["child_code"] is None for row in rows)


@pytest.mark.parametrize(
    "line", ["raise SystemExit", "return [float('nan')] * 7", "return [float('inf')] * 7", "while 1: pass"]
)
def test_a_misbehaving_candidate_is_never_the_best_and_the_search_goes_on(server, tmp_path, line):
    turns = itertools.count()
    server.answer = lambda body: mutate(body) if next(turns) else {"content": edit("    bend = 0.55", f"    {line}")}
    rows = search(tmp_path, *server.overrides, "sandbox.timeout=2", "search.islands=1")
    assert rows[0]["child_metrics"]["combined_score"] == 0
    assert rows[0]["child_metrics"]["error"]
    assert any("value" in row["child_metrics"] for row in rows[1:])
    assert line not in (tmp_path / TASK / "seed-0/best.py").read_text()


def test_a_killed_search_resumes_without_losing_or_repeating_a_reply(server, tmp_path):
    def half_bad(body):
        return {"content": "No idea."} if body["seed"] % 2 else mutate(body)

    server.answer, released = half_bad, threading.Event()
    whole = search(tmp_path / "whole", *server.overrides, iterations=20)
    # The reply to attempt 9 never comes, so those to 10 to 13 are paid for but cannot be filed.
    stuck = int(digest(f"{TASK}/seed-0", 9), 16) % 2**31
    server.requests.clear()
    server.answer = lambda body: released.wait() and None if body["seed"] == stuck else half_bad(body)
    out = tmp_path / "killed"
    process = subprocess.Popen(
        [*EFT, "eval", f"tasks={TASK}", "seeds=1", "iterations=20", f"out={out}", *server.overrides]
    )
    pending = out / TASK / "seed-0/pending.jsonl"
    wait_for(lambda: pending.exists() and pending.read_text().count("\n") == 12 and len(server.requests) == 13)
    process.kill()
    process.wait()
    released.set()
    with pending.with_name("transitions.jsonl").open("a") as file:
        file.write('{"eft_transition": 1, "ta')
    server.answer = half_bad
    assert search(out, *server.overrides, iterations=20) == whole
    asked = Counter(body["seed"] for body in server.requests)
    assert (len(asked), asked.total(), asked[stuck]) == (20, 21, 2)


def test_collection_estimates_first_and_stays_under_its_cap(server, tmp_path, capsys):
    command = ["collect", f"tasks={TASK}", "search=short", "iterations=30", "max_new_tokens=20", f"out={tmp_path}"]
    run(*command, *server.overrides, "dry_run=true")
    assert "30 attempts" in capsys.readouterr().out
    assert not server.requests
    for cap in (2000, 3000):
        with pytest.raises(UserError, match="token_cap"):
            run(*command, *server.overrides, f"token_cap={cap}")
        assert cap - 900 < sum(sum(server.usage(body).values()) for body in server.requests) <= cap
    run(*command, *server.overrides)
    assert len(server.requests) == len(journal(tmp_path)) == 30


_FAKE_VLLM = """#!{python}
import json, os, sys
sys.path.insert(0, {root!r})
from tests.stand_in import StandIn
json.dump([os.getpid(), sys.argv, os.environ["VLLM_HOST_IP"], os.environ["GLOO_SOCKET_IFNAME"]], open({record!r}, "w"))
server = StandIn(int(sys.argv[sys.argv.index("--port") + 1]))
if "DIES" in os.environ:
    server.answer = lambda _: print("EngineDeadError: out of blocks", flush=True) or os._exit(1)
server.serve_forever()
"""


def test_a_server_that_counts_no_tokens_is_charged_the_worst_case_and_none_is_invented(server, tmp_path):
    server.usage = lambda _: None
    command = [
        "collect",
        "tasks=tammes_14",
        "search=short",
        "max_new_tokens=10000",
        *server.overrides,
        f"out={tmp_path}",
    ]
    for _ in range(2):
        with pytest.raises(UserError, match="token_cap"):
            run(*command, "token_cap=35000")
    assert len(server.requests) == 3
    assert {row["reply"]["completion_tokens"] for row in lines(tmp_path / "tammes_14/seed-0/transitions.jsonl")} == {
        None
    }


def test_on_a_gpu_machine_vllm_is_started_and_stopped(tmp_path, monkeypatch):
    scripts = {
        "vllm": _FAKE_VLLM.format(python=sys.executable, root=str(ROOT), record=str(tmp_path / "record")),
        "nvidia-smi": "#!/bin/sh\necho 'GPU 0: A Laptop GPU (UUID: GPU-1)'; echo 'GPU 1: B'",
    }
    for name, text in scripts.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    (tmp_path / "config.json").write_text('{"model_type": "qwen3_5", "vision_config": {}}')
    monkeypatch.setattr("eft.llm.vllm.executable", lambda: str(tmp_path / "vllm"))
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    assert len(search(tmp_path / "out", f"model.path={tmp_path}")) == 6
    pid, arguments, *workers_network = read(tmp_path / "record")
    assert workers_network == ["127.0.0.1", "lo"]
    assert not psutil.pid_exists(pid)
    assert "--host 127.0.0.1 --enable-prefix-caching --language-model-only" in " ".join(arguments)
    assert "--data-parallel-size 2" in " ".join(arguments)
    monkeypatch.setenv("DIES", "1")
    with pytest.raises(UserError, match=r"has stopped \(EngineDeadError: out of blocks.*starts it again"):
        search(tmp_path / "died", f"model.path={tmp_path}")
    (tmp_path / "vllm").write_text(
        "#!/bin/sh\necho 'OutOfMemoryError: CUDA out of memory\nRuntimeError: See root cause above'"
    )
    with pytest.raises(UserError, match="CUDA out of memory"):
        search(tmp_path / "failed", f"model.path={tmp_path}")
