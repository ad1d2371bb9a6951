"""Held-out tasks with the paper's statements and starting programs, and folders from before there was a choice."""

import csv
import json
import random
import re
import shutil

import numpy as np
import pytest
import yaml
from jinja2 import Template

from eft.cli.compose import load_config
from eft.cli.search_stages import plan_search
from eft.config import SearchConfig, TaskSources
from eft.errors import UserError
from eft.tasks.held_out import Match, match_content
from eft.tasks.installed import galapagos_folder
from eft.tasks.starts import StartingPoint, paper_starts
from eft.tasks.suites import built_in, resolve, suites
from tests.helpers import evaluate, read, run, write_lines

# The "Initial Program" row of the paper's table.
INITIAL_VALUES = {
    "circle_packing_26": 0.959764,
    "erdos_min_overlap": 0.495056,
    "first_autocorr_ineq": 1.5186,
    "second_autocorr_ineq": 0.8558,
    "hadamard_29": 0.143275,
    "prism": 21.89,
}
BRIEF = ["scripted=true", "seeds=1", "iterations=1"]


@pytest.mark.parametrize("task", INITIAL_VALUES)
def test_the_default_start_has_the_papers_initial_value(task):
    assert evaluate(task, start=None).value == pytest.approx(INITIAL_VALUES[task], rel=1e-3)


def test_transactions_run_on_the_packages_workloads_with_its_simulator():
    # The program samples at random. Five runs of the public one gave 2732 to 2786, and the paper's gave 2825.
    assert 2600 < evaluate("txn_scheduling", start=None).value < 2900
    in_order = "def get_random_costs(): return 0, [list(range(100))] * 3"
    assert evaluate("txn_scheduling", in_order, start=None).value == 1e6 / (1 + 452 + 38 + 47)


@pytest.mark.parametrize("task", suites()["paper"])
def test_a_start_is_the_packages_but_for_what_is_untrue_here_and_is_known_as_held_out(task):
    entry = paper_starts()[task]
    family = built_in()[task]
    params = family.tasks[task].params
    ours = "" if entry.folder else Template(family.statement).render(params)
    start = entry.in_place_of(StartingPoint("short", ours, ""), params, [])
    assert match_content(start.statement.encode(), start.program.encode()) == Match(task, held_out=True)
    assert "EVOLVE-BLOCK-START" in start.program
    assert not re.search("EXTERNAL|docker|go-judge|scoreUnbounded|evaluator.py|0.7\\*correctness", start.statement)
    if entry.folder:
        folder = galapagos_folder() / entry.folder
        description = yaml.safe_load((folder / "card.yaml").read_bytes())["description"].strip()
        assert start.statement.startswith(description[:200] if entry.omit else description)
        assert entry.program or start.program == next(folder.glob("initial_program.*")).read_text()


def test_the_packages_expert_balancer_passes_our_judge(tmp_path):
    steps = np.random.default_rng(0).integers(1, 50, (1, 2, 256)).repeat(200, axis=0).tolist()
    history = {"load_history": [{"logical_expert_load": step} for step in steps]}
    (tmp_path / "expert-load.json").write_text(json.dumps(history))
    assert evaluate("eplb", start="paper", task_data={"eplb": tmp_path}).value > 0.25  # half of a balance above 0.5


def test_the_packages_table_reorderer_passes_our_judge(tmp_path):
    draw = random.Random(0)
    bodies = ["".join(draw.choices("abc ", k=200)) for _ in range(6)]
    rows = [[draw.random(), post, bodies[post], draw.choice(["", "x"])] for post in draw.choices(range(6), k=60)]
    for name in ("movies", "beer", "BIRD", "PDMX", "products"):
        with (tmp_path / f"{name}.csv").open("w") as file:
            csv.writer(file).writerows([["Score", "PostId", "Body", "a/b"], *rows])
    # Nine rows in ten can share the 200 characters of an earlier one's body, of about 220.
    assert evaluate("llm_sql", start="paper", task_data={"llm_sql": tmp_path}).value > 0.75
    sources = (TaskSources(start=start, task_data={"llm_sql": tmp_path}) for start in ("paper", "short"))
    assert [resolve(["llm_sql"], each)[0].timeout for each in sources] == [1230, 360]


@pytest.mark.skipif(not shutil.which("g++"), reason="C++ tasks need g++")
def test_the_start_of_ahc058_scores_0_as_in_the_paper(tmp_path):
    (tmp_path / "ahc058").mkdir()
    (tmp_path / "ahc058/0.txt").write_text("1 2 3 1\n4\n1\n2\n")
    assert evaluate("ahc058", start="paper", task_data={"atcoder": tmp_path}).value == 0


@pytest.mark.skipif(not shutil.which("g++"), reason="C++ tasks need g++")
def test_a_checkout_with_another_statement_keeps_its_own(tmp_path):
    folder = shutil.copytree(galapagos_folder() / "frontiercs_problem_301", tmp_path / "301")
    (folder / "testdata").mkdir()
    for name in ("chk.cc", "testdata/1.in"):
        (folder / name).touch()
    sources = TaskSources(task_data={"frontier_cs": tmp_path})
    assert resolve(["frontier_cs_301"], sources)[0].start == "paper"
    (folder / "statement.txt").write_text("Other rules.")
    (task,) = resolve(["frontier_cs_301"], sources)
    assert (task.start, task.statement.endswith("Other rules.")) == ("upstream", True)


@pytest.mark.parametrize(
    ("overrides", "start"),
    [
        ([], "paper"),
        (["start=short"], "short"),
        (["search=short"], "short"),
        (["start=paper", "search=short"], "paper"),
    ],
)
def test_the_short_search_implies_the_short_start_unless_one_is_named(overrides, start):
    config = load_config("eval", SearchConfig, overrides)
    held_out, training = resolve(["circle_packing_26", "tammes_14"], config)
    assert (held_out.start, "construct_packing" in held_out.program) == (start, start == "paper")
    assert training.start is None


def test_the_start_is_a_term_that_neither_a_folder_nor_a_report_mixes(tmp_path):
    run("eval", "tasks=hadamard_29", *BRIEF, f"out={tmp_path / 'paper'}")
    run("eval", "tasks=hadamard_29", *BRIEF, "start=paper", f"out={tmp_path / 'paper'}")
    run("eval", "tasks=hadamard_29", *BRIEF, "start=short", f"out={tmp_path / 'short'}")
    assert [read(tmp_path / name / "results.json")["terms"]["start"] for name in ("paper", "short")] == [
        "paper",
        "short",
    ]
    with pytest.raises(UserError, match="start was short, now paper"):
        run("eval", "tasks=hadamard_29", *BRIEF, f"out={tmp_path / 'short'}")
    with pytest.raises(UserError, match="the same start="):
        run("report", f"runs=[{tmp_path / 'paper'},{tmp_path / 'short'}]", f"out={tmp_path / 'report'}")


def test_the_papers_figures_stand_only_beside_runs_with_its_start_and_budget(server, tmp_path):
    server.answer = lambda _: {"content": "No edit."}  # so that no child needs to be run

    def published(name, *overrides):
        run("eval", "tasks=prism", "seeds=1", *server.overrides, *overrides, f"out={tmp_path / name}")
        run("report", f"runs={tmp_path / name}", f"out={tmp_path / 'report'}")
        figures = read(tmp_path / "report/report.json")["tasks"]["prism"]["published"]
        assert ("Finch-9B" in (tmp_path / "report/report.md").read_text()) == bool(figures)
        return figures

    assert published("same")["Finch-9B"] == 23.93
    for number, other in enumerate(["start=short", "iterations=2", "max_new_tokens=100"]):
        assert not published(str(number), other)


def test_a_folder_from_before_the_setting_goes_on_with_the_short_start(tmp_path):
    command = ["eval", "tasks=circle_packing_26", "scripted=true", "seeds=1", "iterations=3", f"out={tmp_path}"]
    run(*command, "start=short")
    manifest = read(tmp_path / "run.json") | {"finished": False}
    del manifest["config"]["start"], manifest["config"]["sandbox"]["gpu"]
    (tmp_path / "run.json").write_text(json.dumps(manifest))
    journal = tmp_path / "circle_packing_26/seed-0/transitions.jsonl"
    journal.write_text(journal.read_text().splitlines(keepends=True)[0])
    for _ in range(2):  # the second finds it finished
        run(*command)
    assert (journal.read_text().count("\n"), "construct_packing" in journal.read_text()) == (3, False)
    with pytest.raises(UserError, match="start was short, now paper"):
        run(*command, "start=paper")


def test_a_new_step_of_such_a_pipeline_gets_the_same_tasks_and_start_as_its_old_ones(tmp_path):
    def planned(out):
        config = load_config("eval", SearchConfig, ["tasks=offline", "scripted=true", f"out={tmp_path / out}"])
        return {task.name: task.start for task in plan_search("eval", config).tasks}

    manifest = {"format": 1, "finished": False}
    write_lines(tmp_path / "run.json", [{"somebody": "else's"}])
    write_lines(tmp_path / "old/run.json", [manifest | {"stage": "pipeline", "config": {}}])
    write_lines(tmp_path / "old/base/run.json", [manifest | {"stage": "eval", "config": {"search": {}}}])
    offline = suites()["offline"]
    assert (
        planned("old/base") == planned("old/tuned") == {name: "short" for name in offline if name != "txn_scheduling"}
    )
    assert planned("new") == dict.fromkeys(offline, "paper")
