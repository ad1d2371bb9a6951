"""A run grows: the same command with more iterations, seeds or tasks adds only what is missing."""

import re

import pytest

from eft.errors import UserError
from eft.search.journal import Journal
from tests.helpers import contents, lines, own_task, read, run
from tests.stand_in import is_trivial

FIRST, SECOND = "interpolation_nodes_7", "tammes_14"


def work(out):
    """The journals, best programs and results."""
    return {name: text for name, text in contents(out).items() if "/." not in f"/{name}" and name != "run.json"}


def toy(folder):
    return own_task(folder, "size = 5\nrun = lambda: size")


def attempts_asked(server):
    return sum(not is_trivial(body) for body in server.requests)


@pytest.mark.parametrize(
    ("stage", "search"),
    [("eval", "search=short search.migration_interval=2"), ("collect", "search=conversation start=short")],
)
def test_a_grown_run_equals_one_made_at_once_and_asks_for_each_reply_once(server, tmp_path, stage, search):
    command = [stage, *search.split(), *server.overrides]
    whole = [f"tasks=[{FIRST},{SECOND}]", "seeds=2", "iterations=9"]
    for extent in (f"tasks={SECOND} seeds=[1] iterations=1", f"tasks={SECOND} seeds=[1] iterations=6"):
        run(*command, *extent.split(), f"out={tmp_path / 'grown'}")
    run(*command, *whole, f"out={tmp_path / 'grown'}")
    assert attempts_asked(server) == 36
    run(*command, *whole, f"out={tmp_path / 'whole'}")
    assert work(tmp_path / "grown") == work(tmp_path / "whole")
    assert read(tmp_path / "grown/run.json") == read(tmp_path / "whole/run.json")


def test_a_local_model_that_answers_one_prompt_at_a_time_grows_to_the_same_journals(tmp_path):
    command = ["eval", "model=tiny-qwen3.5", f"tasks={toy(tmp_path / 'toy')}", "search=short", "max_new_tokens=6"]
    command.append("generation_batch=1")
    run(*command, "seeds=[1]", "iterations=1", f"out={tmp_path / 'grown'}")
    for out in ("grown", "whole"):
        run(*command, "seeds=2", "iterations=3", f"out={tmp_path / out}")
    assert work(tmp_path / "grown") == work(tmp_path / "whole")
    assert len({str(row["reply"]) for row in lines(tmp_path / "whole/toy/seed-0/transitions.jsonl")}) == 3


def test_a_finished_search_is_not_replayed_and_its_tokens_still_count(server, tmp_path, monkeypatch):
    command = ["eval", f"tasks={toy(tmp_path / 'toy')}", "search=short", "iterations=4", "max_new_tokens=20"]
    command += [*server.overrides, f"out={tmp_path / 'out'}"]
    run(*command, "seeds=1")
    (result,) = read(tmp_path / "out/results.json")["results"]
    spent = result["prompt_tokens"] + result["completion_tokens"]
    monkeypatch.setattr(Journal, "replay", lambda *_: pytest.fail("replayed"))
    with pytest.raises(UserError, match=f"stopped at {spent:,} tokens"):
        run(*command, "seeds=2", f"token_cap={spent + 1}")
    run(*command, "seeds=2")
    assert read(tmp_path / "out/results.json")["results"][0] == result


def test_a_run_never_leaves_out_work_but_a_growth_that_failed_can_be_taken_back(server, tmp_path):
    one, other = toy(tmp_path / "one"), toy(tmp_path / "other")
    out = tmp_path / "out"
    command = ["eval", f"tasks={one}", "seeds=[1,2]", "iterations=3", "search=short", *server.overrides, f"out={out}"]
    run(*command)
    before = work(out)
    refusals = {"iterations=2": "iterations=3 or more", "seeds=[0,1]": "seeds=[0,1,2]", f"tasks={other}": "of one"}
    for less, advice in refusals.items():
        with pytest.raises(UserError, match=re.escape(advice)):
            run(*command, less)
    with pytest.raises(UserError, match="temperature was"):
        run(*command, "iterations=4", "temperature=1")
    with pytest.raises(UserError, match="starting program of broken"):
        run(*command, f"tasks=[{one},{own_task(tmp_path / 'broken', 'run = 1')}]")
    assert read(out / "run.json")["finished"]

    server.answer = lambda _: 401
    with pytest.raises(UserError, match="401"):
        run(*command, "iterations=5", "seeds=3", f"tasks=[{one},{other}]")
    assert not read(out / "run.json")["finished"]
    run(*command)
    assert (work(out), read(out / "run.json")["finished"]) == (before, True)

    (one / "verifier.py").write_text("def verify(answer):\n    return 2 * answer\n")
    with pytest.raises(UserError, match=r"different inputs \(tasks\.one was"):
        run(*command, f"tasks=[{one},{other}]")


@pytest.mark.parametrize("seeds", ["0", "[]", "[1,1]", "[-1]", "[0.5]", "many"])
def test_seeds_that_make_no_sense_are_refused(tmp_path, seeds):
    with pytest.raises(UserError, match=r"^seeds=.*(a number of seeds|none twice)"):
        run("eval", "scripted=true", f"seeds={seeds}", f"out={tmp_path}")


def test_a_dry_run_gives_the_hours_of_what_is_missing(server, tmp_path, capsys):
    out = tmp_path / "out"
    command = ["eval", f"tasks={toy(tmp_path / 'toy')}", "search=short", *server.overrides, f"out={out}"]
    run(*command, "seeds=1", "iterations=2", "max_new_tokens=3600")
    before = contents(out)
    capsys.readouterr()
    run(*command, "seeds=2", "iterations=101", "max_new_tokens=3600", "dry_run=true", "tokens_per_second=10")
    printed = capsys.readouterr().out
    assert "holds 2 of the attempts already.\n200 attempts" in printed
    assert "Estimated hours: at least 20," in printed  # 200 replies of 3,600 tokens at 10 a second
    assert "5.1 for the longest search" in printed  # 51 rounds of two
    assert contents(out) == before
    with pytest.raises(UserError, match="tokens_per_second has no effect"):
        run(*command, "tokens_per_second=10")
