"""A program is not run again on a task that repeats, and a model in this process works while candidates run."""

import asyncio
import random
import time
from collections import Counter

import pytest

from eft.records import Reply
from eft.sandbox import position
from eft.sandbox.client import Sandbox
from eft.sandbox.memo import Memo
from tests.helpers import lines, own_task, run

START = "run = lambda: 5"
CHILDREN = {"worse": "run = lambda: 4", "better": "run = lambda: 6", "broken": "print('why')\nrun = lambda: 1 / 0"}


@pytest.fixture
def programs_run(monkeypatch):
    counts = Counter()
    call = Sandbox.call

    def counted(self, files, *arguments, **options):
        counts[files["program.py"].strip()] += 1
        return call(self, files, *arguments, **options)

    monkeypatch.setattr(Sandbox, "call", counted)
    return counts


def search(server, task, out, programs, *overrides):
    """Three searches whose replies are drawn from a few programs. Returns their journals."""
    server.answer = lambda body: {"content": f"```python\n{random.Random(body['seed']).choice(programs)}\n```"}
    settings = ["search.mode=rewrite", "seeds=3", "iterations=8", *server.overrides, *overrides]
    run("eval", f"tasks={task}", *settings, f"out={out}")
    return [lines(path) for path in sorted(out.glob("*/seed-*/transitions.jsonl"))]


def test_each_program_runs_once_or_twice_for_a_gain_and_the_journals_are_the_same(
    server, tmp_path, programs_run, monkeypatch
):
    task = own_task(tmp_path / "task", START)
    programs = [START, *CHILDREN.values()]
    remembering = search(server, task, tmp_path / "remembering", programs)
    assert programs_run[START] == 5
    assert (programs_run[CHILDREN["better"]], programs_run[CHILDREN["broken"]]) == (2, 1)
    assert programs_run[CHILDREN["worse"]] <= 2  # it is a gain on a broken parent
    programs_run.clear()
    monkeypatch.setattr(Memo, "get", lambda self, key: None)
    assert search(server, task, tmp_path / "forgetting", programs) == remembering
    assert programs_run.total() > 20


def test_a_search_that_goes_on_later_does_not_run_its_programs_again(server, tmp_path, programs_run):
    task = own_task(tmp_path / "task", START)
    programs = [CHILDREN["better"], CHILDREN["broken"]]
    search(server, task, tmp_path / "grown", programs)
    programs_run.clear()
    grown = search(server, task, tmp_path / "grown", programs, "iterations=14")
    assert not programs_run
    assert grown == search(server, task, tmp_path / "at_once", programs, "iterations=14")


@pytest.mark.parametrize("timed", [False, True], ids=["a program that varies", "a timed task"])
def test_a_noisy_score_is_never_reused(server, tmp_path, timed):
    task = own_task(tmp_path / "task", START, timed=timed)
    noisy = "import random\nrun = lambda: 9 + random.SystemRandom().random()"
    journals = search(
        server, task, tmp_path / "out", [noisy], "search=independent", "search.at_once=1", "seeds=1", "iterations=4"
    )
    assert len({row["child_metrics"]["value"] for row in journals[0]}) == 4


def test_the_memo_keeps_to_its_bound_and_forgets_what_was_used_longest_ago():
    memo = Memo(most_bytes=35_000)
    for key in "abcad":
        memo.put(key, key * 10_000)
    assert memo.get("c")
    memo.put("e", "e" * 10_000)
    assert [key for key in "abcde" if memo.get(key)] == ["c", "d", "e"]
    memo.put("too large", "x" * 40_000)
    assert memo.get("too large") is None


def test_a_model_in_this_process_goes_on_past_a_slow_candidate_in_batches_that_do_not_depend_on_it(
    tmp_path, monkeypatch
):
    from eft.models import generation

    tasks = ",".join(str(own_task(tmp_path / name, START)) for name in ("one", "two"))
    call = Sandbox.call
    batches = []

    async def complete(self, prompts, seeds):
        batches.append(tuple(seeds))
        for row, seed in enumerate(seeds):
            yield row, generation.Completion([seed])

    def run_with_slow(slow_search):
        async def held_back(self, *arguments, **options):
            deadline = time.monotonic() + 30
            with self.scoring():
                # The other search has three rounds, and this one has had its first.
                while position.current().iteration and slow_search in position.current().search and len(batches) < 4:
                    assert time.monotonic() < deadline
                    await asyncio.sleep(0.01)
            return await call(self, *arguments, **options)

        batches.clear()
        monkeypatch.setattr(Sandbox, "call", held_back)
        settings = ["model=tiny-qwen3.5", "search=short", "seeds=1", "iterations=6", "generation_batch=2"]
        run("eval", f"tasks=[{tasks}]", *settings, "search.mode=rewrite", f"out={tmp_path / 'out' / slow_search}")
        return list(batches)

    monkeypatch.setattr(generation.Generator, "complete", complete)
    monkeypatch.setattr(
        generation.Chat, "reply", lambda _, __, drawn: Reply(f"```\nrun = lambda: {drawn.tokens[0]}\n```", "", "stop")
    )
    first, second = run_with_slow("one"), run_with_slow("two")
    assert first != second
    assert sorted(first) == sorted(second)
    assert list(map(len, first)) == [2] * 6
