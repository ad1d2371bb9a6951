"""Scores are measurements: noise is no gain, and a busy machine changes no outcome."""

import asyncio
import os
import random
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from types import SimpleNamespace

import pytest

from eft.config import Limits
from eft.prompts import current_program
from eft.records import Reply, Transition
from eft.rl.advantages import rewards
from eft.sandbox.client import Sandbox
from eft.sandbox.memo import Memo
from eft.sandbox.this_machine import _Forker
from eft.search.measurement import Measurer, measure_start
from eft.tasks.task import Evaluation
from tests.helpers import evaluate, lines, own_task, read, run, third_party_task

NOISES = {
    "normal": lambda stream, calls: stream.gauss(0, 0.1),
    "heavy tail": lambda stream, calls: -0.01 * stream.paretovariate(1),
    "a coin": lambda stream, calls: 0.1 * stream.randrange(2),
    "a machine that gets busy": lambda stream, calls: stream.gauss(0, 0.001 if calls < 10 else 0.2),
    "a machine that gets quick": lambda stream, calls: stream.gauss(0 if calls < 10 else 0.5, 0.01),
}


def simulate(noise, gain, searches=60, children=10):
    """The labels of children that truly score `gain` more than their parent, and the evaluations that each took."""
    labels, stream, spent = Counter(), random.Random(0), 0

    async def search():
        calls = 0

        async def score(code, _):
            nonlocal calls
            calls += 1
            value = 1 + gain * (code == "child") + noise(stream, calls)
            return Evaluation.valid(value, value)

        task = SimpleNamespace(evaluate=score, program="start", timed=False, name="", version="")
        start = await measure_start(task, None)
        before = calls
        for _ in range(children):
            sandbox = SimpleNamespace(scores=Memo(), scoring=nullcontext)  # a new one, for a child that is new
            child = await Measurer(task, start, sandbox).child("child", "start", start)
            same = child.within_noise or child.score == start.score
            labels["nc" if same else "imp" if child.beats(start) else "reg"] += 1
        return calls - before

    spent = sum(asyncio.run(search()) for _ in range(searches))
    return {label: count / labels.total() for label, count in labels.items()}, spent / labels.total()


@pytest.mark.parametrize("name", NOISES)
def test_a_child_that_is_no_better_is_almost_never_imp(name):
    shares, _ = simulate(NOISES[name], gain=0)
    assert shares.get("imp", 0) <= 0.03


@pytest.mark.parametrize(("gain", "label"), [(3, "imp"), (-3, "reg"), (0.7, "imp")])
def test_a_change_beyond_the_noise_gets_its_label(gain, label):
    assert simulate(NOISES["normal"], gain)[0][label] > 0.95


def test_repeats_are_spent_only_where_they_can_change_a_label():
    costs = {gain: simulate(lambda *_: 0, gain)[1] for gain in (-1, 0, 1)}
    assert costs == {-1: 1, 0: 1, 1: 2}
    assert simulate(NOISES["normal"], 0)[1] < 2
    assert simulate(NOISES["normal"], 9)[1] == 3


def change_nothing(body):
    """A model that adds an unused variable, which no comparison of the text takes for a comment."""
    parent = current_program(body["messages"][1]["content"])
    return {"content": f"```python\n{parent}\nunused_{body['seed']} = None\n```"}


@pytest.mark.long
def test_a_model_whose_edits_change_nothing_is_rarely_imp_and_gets_no_verdict(server, tmp_path):
    draw = "import random\nrun = lambda: 1 + random.SystemRandom().random()"
    clock = "import time\ndef run():\n    start = time.perf_counter()\n    sum(range(20000))\n"
    tasks = [
        own_task(tmp_path / "random", draw),
        own_task(tmp_path / "timed", clock + "    return 1 / (time.perf_counter() - start)", timed=True),
        "psd_cone_projection",
    ]
    search = [f"tasks=[{','.join(map(str, tasks))}]", "search.mode=rewrite", "seeds=3", "iterations=10"]
    server.answer = lambda _: {"content": "No idea."}
    run("eval", *search, *server.overrides, f"out={tmp_path / 'idle'}")
    server.answer = change_nothing
    run("eval", *search, *server.overrides, f"out={tmp_path / 'null'}")
    run("report", f"runs=[{tmp_path / 'idle'},{tmp_path / 'null'}]", f"out={tmp_path / 'report'}")
    report = read(tmp_path / "report/report.json")
    shares = report["runs"][1]["shares"]
    assert (shares["imp"] <= 0.05, shares["invalid"]) == (True, 0)
    assert report["comparisons"][0]["distinguishable"] is False
    assert report["comparisons"][0]["p_value"] > 0.2


def test_the_reported_best_is_not_the_lucky_measurement_that_chose_it(server, tmp_path):
    task = own_task(tmp_path / "task", "import random\nrun = lambda: 1 + random.SystemRandom().random()")
    server.answer = lambda body: {"content": change_nothing(body)["content"].replace(": 1 +", ": 9 +")}
    run(
        "eval",
        f"tasks={task}",
        "search.mode=rewrite",
        "seeds=1",
        "iterations=9",
        *server.overrides,
        f"out={tmp_path}/e",
    )
    (result,) = read(tmp_path / "e/results.json")["results"]
    seen = [row["child_metrics"]["value"] for row in lines(tmp_path / "e/task/seed-0/transitions.jsonl")]
    assert 9 < result["best"] < 10
    assert result["best"] not in seen
    assert max(result["curve"]) == result["curve"][-1] == result["best"]


def test_a_program_with_an_unseeded_generator_scores_the_same_each_time(tmp_path):
    task = own_task(tmp_path / "task", "import numpy as np\nrun = lambda: np.random.default_rng().random()")
    assert evaluate(task).value == evaluate(task).value


def test_a_rollout_within_the_noise_of_its_parent_earns_the_parents_reward():
    blank = Transition("t", "r", "eft", "", "", "", Reply(""), "x = 0", "x = 1", {"combined_score": 1.0}, {})
    scores = {1.01: True, 0.99: True, 2.0: False}
    group = [replace(blank, child_metrics={"combined_score": s}, within_noise=same) for s, same in scores.items()]
    assert rewards(group) == [1, 1, 2]


@contextmanager
def one_core(busy_processes=0):
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    spin = [sys.executable, "-c", "import time\nend = time.time() + 60\nwhile time.time() < end: pass"]
    others = [subprocess.Popen(spin, start_new_session=True) for _ in range(busy_processes)]
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)
        for process in others:
            process.kill()
            process.wait()


def work(seconds):
    return f"import time\ndef run():\n    end = time.process_time() + {seconds}\n" + (
        "    while time.process_time() < end: pass\n    return 1"
    )


@pytest.mark.parametrize("workers", [1, 16])
def test_the_same_programs_time_out_however_many_share_a_core(workers):
    programs = [work(0.15)] * 14 + [work(60), "import time\nrun = lambda: time.sleep(60)"]

    async def score():
        async with Sandbox(Limits(workers=workers)) as sandbox:
            return await asyncio.gather(*(sandbox.call({"program.py": each}, "run", 0.8) for each in programs))

    with one_core():
        assert [outcome.timed_out for outcome in asyncio.run(score())] == [False] * 14 + [True] * 2


def test_an_episode_does_not_time_out_because_the_machine_is_busy():
    policy = f"{work(0.3)}\nclass Policy:\n    def __init__(self, *_): pass\n    def reset(self, episode):\n"
    policy += "        episode or run()\n    def act(self, obs): return 0"
    with one_core(busy_processes=4):
        assert evaluate("CartPole-v1", policy, Limits(timeout=0.8)).error is None


def test_an_evaluators_own_time_limit_is_tried_again_on_its_own_core_when_the_cores_were_crowded(tmp_path):
    evaluator = "import runpy, time\ndef evaluate(path):\n    start = time.time()\n    runpy.run_path(path)['run']()\n"
    evaluator += "    return {'combined_score': 1.0} if time.time() - start < 1.5 else {'error': 'Timeout'}"
    task = third_party_task(tmp_path / "task", evaluator, work(0.3) + "\nunused = 1")
    with one_core():
        search = ["scripted=true", "seeds=2", "iterations=4", "sandbox.workers=8", "search.mode=rewrite"]
        run("eval", f"tasks={task}", *search, f"out={tmp_path / 'out'}")
    assert [row["outcomes"]["invalid"] for row in read(tmp_path / "out/results.json")["results"]] == [0, 0]


def test_nothing_is_generated_in_this_process_while_a_candidate_is_timed(tmp_path, monkeypatch):
    from eft.models import generation

    task = own_task(tmp_path / "task", "import time\nrun = lambda: time.sleep(0.02) or 1", timed=True)
    send, draw, timing, overlaps = _Forker.send, generation.Generator._draw, [], []

    async def watched_send(*arguments, **options):
        timing.append(True)
        try:
            return await send(*arguments, **options)
        finally:
            timing.pop()

    def watched_draw(self, logits, streams):
        overlaps.append(bool(timing))
        tokens, log_probs = draw(self, logits, streams)
        return [self._stops[0], *tokens[1:]], log_probs  # the replies end one after another

    def reply(self, prompt, completion):
        return Reply(f"```\nimport time\nrun = lambda: time.sleep(0.02) or {len(completion.tokens)}.0\n```", "", "stop")

    monkeypatch.setattr(_Forker, "send", watched_send)
    monkeypatch.setattr(generation.Generator, "_draw", watched_draw)
    monkeypatch.setattr(generation.Chat, "reply", reply)
    search = ["model=tiny-qwen3.5", "search=short", "search.mode=rewrite", "seeds=4", "iterations=2"]
    run("eval", f"tasks={task}", *search, f"out={tmp_path / 'out'}")
    assert len(overlaps) >= 8
    assert not any(overlaps)


def test_a_failure_ranks_below_working_programs_that_score_under_zero(server, tmp_path, capsys):
    evaluator = "import runpy\ndef evaluate(path):\n    return {'combined_score': runpy.run_path(path)['step'] - 99}"
    task = third_party_task(tmp_path / "task", evaluator, "step = 0")

    def every_third_breaks(body):
        count = len(server.requests)
        return {"content": f"```python\nstep = {count if count % 3 else f'broken_{count}'}\n```"}

    server.answer = every_third_breaks
    search = ["search.mode=rewrite", "search.islands=1", "seeds=1", "iterations=18"]
    run("eval", f"tasks={task}", *search, *server.overrides, f"out={tmp_path / 'out'}")
    rows = lines(tmp_path / "out/task/seed-0/transitions.jsonl")
    leaders = [row["user"].split("## Top Performing Programs")[1].split("```")[1] for row in rows]
    assert not any("broken" in leader for leader in leaders)
    (result,) = read(tmp_path / "out/results.json")["results"]
    assert result["outcomes"]["imp"] == sum(Transition.from_dict(row).label() == "imp" for row in rows) == 12
