"""`eft probe`: which prompts it draws, what it makes of the replies, and its folder."""

import asyncio
import math
import shutil
from collections import Counter
from dataclasses import replace
from itertools import count

import pytest

import eft
from eft.cli.steps import Step
from eft.config import Limits, TaskSources
from eft.errors import UserError
from eft.prompts import current_program
from eft.records import Reply
from eft.runs import NOTHING_UPCOMING, Upcoming
from eft.sandbox.client import Sandbox
from eft.search.fixed_prompts import DrawnPrompts
from eft.search.past_searches import PastSearches, searched_tasks
from eft.search.reply_scorer import ReplyScorer
from eft.tasks.task import Evaluation
from tests.helpers import edit, lines, own_task, read, run
from tests.stand_in import is_trivial, mutate
from tests.training_helpers import tiny

SHORT = ["search.templates=short", "scripted=true"]


def toy(folder):
    """Its score is x, and above 3 the program fails."""
    return own_task(folder, "def run():\n    x = 1.0\n    assert x < 3\n    return x", statement=folder.name)


@pytest.fixture(scope="module")
def parents(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parents")
    tasks = f"tasks=[{toy(folder / 'up')},step_sizes_4]"
    run("eval", tasks, *SHORT, "search.mode=mixed", "seeds=1", "iterations=18", f"out={folder / 'E'}")
    return folder / "E"


@pytest.fixture(scope="module")
def start_only(tmp_path_factory):
    """A search of the toy whose only parent is the start."""
    folder = tmp_path_factory.mktemp("start_only")
    run("collect", f"tasks={toy(folder / 'up')}", *SHORT, "iterations=1", f"out={folder / 'E'}")
    return folder / "E"


def draw(*folders, seed=0, per_task=None, only=None):
    searches = [PastSearches.open(folder) for folder in folders]
    return DrawnPrompts(searches, searched_tasks(searches, TaskSources(), only=only).values(), seed, per_task)


def ids(drawn, task=None):
    return [place.id for place in drawn.places if task in (None, place.task)]


def journals(folder):
    return {str(path.relative_to(folder)): lines(path) for path in folder.glob("*/*/transitions.jsonl")}


def test_prompts_are_the_searches_own_across_tasks_and_stages(parents):
    drawn = list(draw(parents, per_task=6))
    assert set(Counter((each.task.name, each.stage) for each in drawn).values()) == {2}
    assert len(drawn) == 12
    for prompt in drawn:
        asked = prompt.proposal
        row = lines(parents / prompt.task.name / "seed-0/transitions.jsonl")[asked.iteration - 1]
        assert (asked.system, asked.user, asked.parent.code) == (row["system"], row["user"], row["parent_code"])
        assert prompt.stage == ["early", "middle", "late"][(asked.iteration - 1) // 6]
        assert asked.rewrite == ("SEARCH" not in asked.user)


def test_every_distinct_prompt_with_a_working_parent_counts_once(parents):
    rows = [row for path in parents.glob("*/seed-0/transitions.jsonl") for row in lines(path)]
    distinct = {row["user"] for row in rows if "error" not in row["parent_metrics"]}
    assert sorted(each.proposal.user for each in draw(parents)) == sorted(distinct)


def test_a_draw_depends_on_the_seed_and_the_content_alone(parents, tmp_path):
    copy = shutil.copytree(parents, tmp_path / "elsewhere")
    few = draw(parents, per_task=3)
    assert draw(copy, per_task=3).digest == few.digest
    assert ids(draw(copy, parents, per_task=3)) == ids(few) == ids(draw(parents, per_task=5))[:6]
    assert ids(draw(parents, per_task=3, only=["step_sizes_4"])) == ids(few, "step_sizes_4")
    assert ids(draw(parents, per_task=3, seed=1)) != ids(few)


def test_replies_are_scored_as_worked_out_by_hand(start_only, server, tmp_path):
    answers = ["    x = 1.5", "    x = 1.5  # again", "    x = 0.5", "    x = 4.0", "    x = 1.0", None]
    turn = count()

    def answer(body):
        new = None if is_trivial(body) else answers[next(turn)]
        return {"content": edit("    x = 1.0", new) if new else "No idea."}

    server.answer = answer
    out = tmp_path / "P"
    run("probe", f"parents={start_only}", "samples=6", *server.overrides, f"out={out}")
    progress = read(start_only / "results.json")["results"][0]["best"] - 1
    gain = math.log(1 + 0.5 / (progress or 0.001))
    frame = eft.results(out)
    assert Counter(frame["outcome"]) == {"imp": 2, "reg": 1, "nc": 1, "invalid": 2}
    assert sorted(frame["scaled_gain"]) == pytest.approx([0, 0, 0, 0, gain, gain])
    assert len(eft.transitions(out)) == 6

    run("report", f"runs={out}", f"out={tmp_path / 'R'}")
    (summary,) = read(tmp_path / "R/report.json")["runs"]
    figures = [summary["overall"][name]["value"] for name in ("valid", "imp", "gain")]
    assert figures == pytest.approx([4 / 6, 2 / 6, gain / 3])
    assert summary["best_of"]["2"]["value"] == pytest.approx(gain * (1 - 6 / 15))  # 6 of the 15 pairs have no Imp
    assert summary["duplicates"]["value"] == pytest.approx(2 / 6)
    assert summary["tokens_per_imp"]["value"] == pytest.approx(6 * 20 / 2)
    assert summary["failures"] == {"AssertionError": 1, "no edit": 1}


def test_a_grown_and_resumed_probe_equals_one_made_at_once(parents, server, tmp_path):
    def probe(out, *overrides):
        run("probe", f"parents={parents}", "tasks=up", *server.overrides, *overrides, f"out={tmp_path / out}")

    probe("whole", "prompts=4", "samples=3")
    server.requests.clear()
    probe("parts", "prompts=2", "samples=2")
    with pytest.raises(UserError, match="token_cap"):
        probe("parts", "prompts=4", "samples=3", "token_cap=31000")
    assert 4 < sum(not is_trivial(body) for body in server.requests) < 12
    with pytest.raises(UserError, match="unfinished"):
        eft.results(tmp_path / "parts")
    probe("parts", "prompts=4", "samples=3")
    assert sum(not is_trivial(body) for body in server.requests) == 12
    assert journals(tmp_path / "parts") == journals(tmp_path / "whole")
    assert read(tmp_path / "parts/probe.json") == read(tmp_path / "whole/probe.json")
    for override, message in [("prompts=3", "can only grow"), ("seed=1", "seed was 0"), ("search=short", "style")]:
        with pytest.raises(UserError, match=message):
            probe("parts", "prompts=4", "samples=3", override)


def test_a_server_that_refuses_every_prompt_leaves_no_result(start_only, server, tmp_path):
    server.answer = lambda body: {"content": "Hello."} if is_trivial(body) else 400
    with pytest.raises(UserError):
        run("probe", f"parents={start_only}", *server.overrides, f"out={tmp_path}")
    server.answer = mutate
    run("probe", f"parents={start_only}", *server.overrides, f"out={tmp_path}")
    assert set(eft.results(tmp_path)["failure"]) <= {None, "AssertionError"}


def test_a_parent_is_measured_again_where_its_score_has_moved(start_only, server, tmp_path):
    moved = shutil.copytree(start_only, tmp_path / "E")
    journal = moved / "up/seed-0/transitions.jsonl"
    journal.write_text(journal.read_text().replace('"combined_score": 1.0}', '"combined_score": 0.5}'))
    server.answer = lambda body: {"content": edit("    x = 1.0", "    x = 0.75")}
    run("probe", f"parents={moved}", "samples=1", *server.overrides, f"out={tmp_path / 'P'}")
    assert eft.results(tmp_path / "P")[["outcome", "parent_score"]].values.tolist() == [["reg", 1.0]]


@pytest.mark.parametrize(("timed", "outcome"), [(False, "imp"), (True, "nc")])
def test_a_parent_that_fails_here_gives_no_gain_where_scores_are_noisy(start_only, timed, outcome, capsys):
    (prompt,) = draw(start_only)

    async def evaluate(code, sandbox):
        return Evaluation.valid(2.0, 2.0) if "2.0" in code else Evaluation.invalid("timed out after 1 s")

    async def score():
        async with Sandbox(Limits()) as sandbox:
            scorer = ReplyScorer(sandbox)
            slower = replace(prompt, task=replace(prompt.task, timed=timed, evaluate=evaluate))
            transition = await scorer.transition(slower, Reply(edit("    x = 1.0", "    x = 2.0")), 1)
            scorer.warn_of_failed_parents()
            return transition

    assert asyncio.run(score()).outcome == outcome
    assert "1 parent(s) that worked in their search fail here" in "".join(capsys.readouterr())


def test_show_reads_a_probe(parents, tmp_path, capsys):
    run("probe", f"parents={parents}", "scripted=true", "prompts=2", "samples=3", f"out={tmp_path}")
    capsys.readouterr()

    def show(*keys):
        run("show", f"run={tmp_path}", *keys)
        return capsys.readouterr().out

    frame = eft.results(tmp_path).query("task == 'up'")
    counts = [str((frame["outcome"] == name).sum()) for name in ("imp", "nc", "reg", "invalid")]
    assert ["up", "2", "6", *counts] in [line.split()[:7] for line in show().splitlines()]
    listed = [line.split()[:3] for line in show("task=up").splitlines()]
    assert all([row.prompt, str(row.sample), row.outcome] in listed for row in frame.itertuples())

    def child(prompt, sample):
        return lines(tmp_path / "up" / prompt / "transitions.jsonl")[sample - 1]["child_code"]

    prompt = frame["prompt"].iloc[0]
    assert show(f"prompt={prompt}", "attempt=2", "parts=program").strip() == child(prompt, 2).strip()
    best = frame.loc[(frame["child_score"] - frame["parent_score"]).idxmax()]
    assert show("task=up", "attempt=best", "parts=program").strip() == child(best["prompt"], best["sample"]).strip()
    for keys, error in [("task=up attempt=1", "set prompt="), ("attempt=1", "set task="), ("seed=0", "no seeds")]:
        with pytest.raises(UserError, match=error):
            show(*keys.split())


def test_conversations_are_asked_whole_or_as_single_turns_on_the_same_parents(tmp_path):
    source = tmp_path / "E"
    run("collect", f"tasks={toy(tmp_path / 'up')}", "search=conversation", *SHORT, "iterations=8", f"out={source}")
    for name, style in [("talk", []), ("same", ["search=conversation", SHORT[0]]), ("single", ["search=short"])]:
        run("probe", f"parents={source}", "samples=1", "scripted=rule", *style, f"out={tmp_path / name}")
    talk, same, single = (journals(tmp_path / name) for name in ("talk", "same", "single"))
    assert talk == same
    assert sorted(len(row["history"]) for (row,) in talk.values()) == list(range(8))
    for path, (row,) in single.items():
        assert not row["history"]
        assert current_program(row["user"]) == row["parent_code"] == talk[path][0]["parent_code"]

    runs = f"runs=[{tmp_path / 'talk'},{tmp_path / 'single'}]"
    run("report", runs, f"out={tmp_path / 'R'}")
    assert read(tmp_path / "R/report.json")["comparisons"][0]["distinguishable"] is None
    run("report", runs, "compare=[search]", f"out={tmp_path / 'R'}")
    assert "is search: short conversation" in read(tmp_path / "R/report.json")["comparisons"][0]["verdict"]


def test_a_restyled_prompt_is_what_a_greedy_search_in_that_style_asked(tmp_path):
    task = own_task(tmp_path / "up", "def run():\n    x = 1.0\n    return x")
    common = [f"tasks={task}", "search=greedy", "search.diverse_programs=0", "scripted=true"]
    run("collect", *common, "iterations=6", SHORT[0], f"out={tmp_path / 'short'}")
    run("collect", *common, "iterations=6", f"out={tmp_path / 'long'}")
    style = ["search=paper", "search.diverse_programs=0"]
    run("probe", f"parents={tmp_path / 'short'}", *style, "samples=1", "scripted=true", f"out={tmp_path / 'P'}")
    asked = {row["user"] for row in lines(tmp_path / "long/up/seed-0/transitions.jsonl")}
    restyled = {row["user"] for (row,) in journals(tmp_path / "P").values()}
    assert len(restyled) > 1
    assert restyled <= asked


def test_a_moved_task_is_found_by_its_folder_and_a_changed_one_is_refused(tmp_path):
    run("collect", f"tasks={toy(tmp_path / 'up')}", *SHORT, "iterations=1", f"out={tmp_path / 'E'}")
    moved = (tmp_path / "up").rename(tmp_path / "moved")
    with pytest.raises(UserError, match="name them with tasks="):
        draw(tmp_path / "E")
    assert len(draw(tmp_path / "E", only=[str(moved)])) == 1
    (moved / "verifier.py").write_text("def verify(answer):\n    return 2 * answer\n")
    with pytest.raises(UserError, match="up is not the task that"):
        draw(tmp_path / "E", only=[str(moved)])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ([], "set one of model.path="),
        (["scripted=true", "checkpoints=sft"], "set one of model.path="),
        (["scripted=true", "iterations=3"], "iterations has no effect"),
        (["scripted=true", "search=short", "search.islands=3"], "search.islands has no effect"),
        (["scripted=true", "search=conversation"], "cannot make up their turns"),
        (["scripted=true", "tasks=tammes_14"], "did not search"),
        (["scripted=true", "parents=/no/searches"], "does not exist"),
        (["checkpoints=/no/training"], "not the output folder of a training"),
    ],
)
def test_mistakes_are_named_before_anything_is_written(parents, tmp_path, overrides, message):
    with pytest.raises(UserError, match=message):
        run("probe", f"parents={parents}", *overrides, f"out={tmp_path / 'P'}")
    assert not (tmp_path / "P").exists()


def test_a_dry_run_counts_and_a_pipeline_can_check(parents, tmp_path, capsys):
    settings = [f"parents={parents}", "prompts=2", "samples=1"]
    run("probe", *settings, "model.path=/not/read", "max_new_tokens=50", "dry_run=true", f"out={tmp_path / 'P'}")
    assert "4 replies to get, for 4 prompts of 2 task(s)" in capsys.readouterr().out
    assert not (tmp_path / "P").exists()

    later = Step.of("probe", [f"parents={tmp_path / 'E'}", "scripted=true"], tmp_path / "P")
    assert not later.check(Upcoming((tmp_path / "E",)))
    step = Step.of("probe", [*settings, "scripted=true"], tmp_path / "P")
    assert not step.check(NOTHING_UPCOMING)
    run(*step.arguments)
    assert step.check(NOTHING_UPCOMING)


def test_a_checkpoint_is_chosen_on_validation_tasks_alone(small_data, tmp_path):
    training = tmp_path / "sft"
    run("sft", *tiny(small_data, training, steps=2), "trainer.save_steps=1")
    tasks = f"tasks=[{toy(tmp_path / 'task_a')},{toy(tmp_path / 'fresh')},circle_packing_26]"
    run("eval", tasks, "search=short", "scripted=true", "seeds=1", "iterations=1", f"out={tmp_path / 'E'}")
    settings = [f"parents={tmp_path / 'E'}", f"checkpoints={training}", "samples=1", "max_new_tokens=2"]
    with pytest.raises(UserError, match=r"no validation task.*circle_packing_26 is held out"):
        run("probe", *settings, "tasks=[task_a,circle_packing_26]", f"out={tmp_path / 'C'}")

    step = Step.of("probe", settings, tmp_path / "C")
    run(*step.arguments)
    choice = read(tmp_path / "C/choice.json")
    assert choice["tasks"] == ["fresh"]
    assert choice["left_out"] == {"circle_packing_26": "held out", "task_a": "trained on"}
    assert choice["chosen"] == "final"  # an untrained model gains nothing, and of equals the latest is chosen
    assert set(eft.results(tmp_path / "C")["checkpoint"]) == {"checkpoint-1", "final"}
    assert step.check(NOTHING_UPCOMING)

    saved = tmp_path / "C/checkpoint-1/probe.json"
    saved.write_text(saved.read_text().replace('"scaled_gain": 0.0', '"scaled_gain": 0.5'))
    run(*step.arguments)
    assert (tmp_path / "C/model").resolve() == training / "checkpoint-1"
