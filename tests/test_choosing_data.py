"""The options of `eft prepare` and `where=`, on real runs. Expected rows come from the runs' JSON, read here."""

import json
import re
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass
from xml.etree import ElementTree

import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eft.data.prepared import Prepared
from eft.data.where import COLUMNS, Where
from eft.errors import UserError
from tests.helpers import edit, entry, lines, write_lines
from tests.test_prepare import TRACE, dropped, prepare, rows


@dataclass
class Attempt:
    run: str
    program: dict
    parent: dict | None

    @property
    def id(self):
        return self.program["id"]

    @property
    def task(self):
        return self.run.split("/")[0]

    @property
    def reply(self):
        (prompt,) = self.program["prompts"].values()
        return prompt["responses"][-1]

    @property
    def before(self):
        return working_score(self.parent["metrics"] if self.parent else self.program["metadata"]["parent_metrics"])

    @property
    def after(self):
        return working_score(self.program["metrics"])


def working_score(metrics):
    return None if "error" in metrics else metrics["combined_score"]


def saved_programs(run):
    return {path.stem: json.loads(path.read_text()) for path in run.glob("checkpoints/*/programs/*.json")}


@pytest.fixture(scope="module")
def programs(real_runs):
    """By run and id, for the six runs that are not held out."""
    runs = [run for run in real_runs.glob("*/*") if run.parent.name != "my_experiment"]
    return {str(run.relative_to(real_runs)): saved_programs(run) for run in runs}


@pytest.fixture(scope="module")
def attempts(programs):
    return {
        program["id"]: Attempt(run, program, saved.get(program["parent_id"]))
        for run, saved in programs.items()
        for program in saved.values()
        if program["parent_id"] and program.get("prompts") and not program["metadata"].get("migrant")
    }


@pytest.fixture(scope="module")
def default(real_runs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("default")
    prepare(folder, real_runs)
    return folder


def ids(folder, stage="sft"):
    return {row["id"] for row in rows(folder, stage)}


def best_lineage(saved):
    scored = [each for each in saved.values() if each.get("prompts") and working_score(each["metrics"]) is not None]
    program = min(scored, key=lambda each: (-each["metrics"]["combined_score"], each["iteration_found"]))
    while program:
        yield program["id"]
        program = saved.get(program["parent_id"])


def test_rows_say_where_they_came_from(default, attempts, programs):
    on_lineage = {name for saved in programs.values() for name in best_lineage(saved)}
    table = rows(default, "kto")
    for row in table:
        attempt = attempts[row["id"]]
        before, after = attempt.before, attempt.after
        others = [each.after for each in attempts.values() if each.task == attempt.task and each.after is not None]
        assert {name: row[name] for name in COLUMNS} == {
            "task": attempt.task,
            "domain": "unknown",
            "run": attempt.run,
            "conversation": None,
            "id": attempt.id,
            "parent_id": attempt.program["parent_id"],
            "iteration": attempt.program["iteration_found"],
            "mode": "diff" if "diff_user" in attempt.program["prompts"] else "rewrite",
            "outcome": "imp" if before is None or after > before else "reg",
            "parent_score": before,
            "child_score": after,
            "gain": None if before is None else pytest.approx(after / before - 1),
            "quality": sum(other <= after for other in others) / len(others),
            "on_best_lineage": attempt.id in on_lineage,
        }
    assert len({row["run"] for row in table if row["on_best_lineage"]}) >= 5


def test_where_gives_the_rows_that_the_logs_say(default, attempts, programs):
    on_lineage = {name for saved in programs.values() for name in best_lineage(saved)}
    conditions = {
        "gain > 0.01": lambda a: a.before is not None and a.after > 1.01 * a.before,
        "gain > 0.01 and on_best_lineage": lambda a: a.before and a.after > 1.01 * a.before and a.id in on_lineage,
        "gain is None": lambda a: a.before is None,
        "not gain < 0": lambda a: a.before is None or a.after > a.before,
        "task in ['nbody', 'prime_sieve'] or 10 <= iteration < 20": lambda a: (
            a.task in ("nbody", "prime_sieve") or a.program["iteration_found"] in range(10, 20)
        ),
        "'rewrite' in run and child_score - parent_score > 0.1": lambda a: (
            a.run.endswith("rewrite") and a.after - a.before > 0.1
        ),
    }
    data = Prepared.open(default)
    in_order = [attempts[row["id"]] for batch in data.rows("kto", "train") for row in batch]
    for text, condition in conditions.items():
        mask = data.matching(text, "kto", "train")
        assert mask == [bool(condition(attempt)) for attempt in in_order], text
        assert 0 < sum(mask) < len(mask), text


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("gian > 0", "no column gian"),
        ("task == nbody", "text needs quotes"),
        ("gain = 1", "an example is"),
        ("", "an example is"),
        ("gain", "gain is a number, where true or false is needed"),
        ("gain > '1'", "'1' is text, where a number is needed"),
        ("id == 7", "id is text, and 7 is a number"),
        ("outcome in ['imp', 'Reg']", "outcome is never 'Reg'"),
        ("1 < 2", "names no column"),
        ("len(task) > 1", r"len\(task\) is not allowed"),
        ("task.upper == 'A'", "is not allowed"),
        ("gain ** 9 > 1", "is not allowed"),
        ("task * 9 == 'a'", "task is text"),
        ("[x for x in task] == 1", "is not allowed"),
        ("not " * 200 + "on_best_lineage", "nested too deeply"),
    ],
)
def test_where_refuses_what_is_not_a_condition_on_columns(text, problem):
    with pytest.raises(UserError, match=problem):
        Where.parse(text)


_PIECES = "gain task on_best_lineage iteration 0 1.5 'a' None and or not in is ( ) [ ] , < == != - / % . lambda :"


@given(st.lists(st.sampled_from(_PIECES.split()), max_size=7), st.sampled_from([None, 0, float("inf")]))
def test_any_expression_is_refused_or_gives_true_or_false(pieces, number):
    try:
        where = Where.parse(" ".join(["gain >", *pieces]))
    except UserError:
        return
    assert type(where.holds({"gain": number, "task": "a", "iteration": None, "on_best_lineage": True})) is bool


def test_checking_an_expression_loads_no_arrow():
    check = "import sys, eft.data.where; sys.exit('pyarrow' in sys.modules or 'numpy' in sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)


def test_where_has_only_the_task_in_rows_of_the_released_format_until_the_logs_grow(tmp_path):
    trace = write_lines(tmp_path / "sorting" / TRACE, [entry(0)])
    prepare(tmp_path / "out", trace)
    for path in (tmp_path / "out").glob("*/*.parquet"):
        pq.write_table(pq.read_table(path).drop_columns(list(COLUMNS.keys() - {"task"})), path)
    data = Prepared.open(tmp_path / "out")
    assert data.matching("task == 'sorting'", "sft", "train") == [True]
    with pytest.raises(UserError, match=r"uses gain, but .* was prepared by an earlier eft"):
        data.matching("gain > 0 and task == 'sorting'", "sft", "train")
    prepare(tmp_path / "out", write_lines(trace, [entry(0), entry(1)]))
    assert Prepared.open(tmp_path / "out").matching("gain > 0", "sft", "train") == [True, True]


def test_own_tasks_are_held_out_by_name_even_where_evaluation_tasks_are_allowed(real_runs, tmp_path, default, attempts):
    names = ["hold_out=[NBody,'function_*']", "allow_held_out=true"]
    summary = prepare(tmp_path / "out", real_runs, overrides=names)
    named = {each.id for each in attempts.values() if each.task in ("nbody", "function_minimization")}
    assert summary["dropped"]["named_held_out"] == len(named) == 236
    assert ids(tmp_path / "out", "kto") & attempts.keys() == ids(default, "kto") - named
    choices = Prepared.open(tmp_path / "out").choices
    assert choices["hold_out"] == ["NBody", "function_*"]
    assert choices["held_out_tasks"] == ["function_minimization", "nbody"]
    with pytest.raises(UserError, match="no task in the logs matches soybean; the closest are soybean_yield"):
        prepare(tmp_path / "typo", real_runs / "soybean_yield", overrides=["hold_out=soybean"])


def test_the_floor_keeps_improvements_that_reach_their_tasks_median(real_runs, tmp_path, default, attempts):
    summary = prepare(tmp_path, real_runs, overrides=["min_quality=0.5"])

    def reaches(attempt):
        scores = sorted(a.after for a in attempts.values() if a.task == attempt.task and a.after is not None)
        return attempt.after >= scores[(len(scores) - 1) // 2]

    below = {name for name in ids(default) if not reaches(attempts[name])}
    assert ids(tmp_path, "kto") == ids(default, "kto") - below
    assert summary["dropped"]["below_floor"] == len(below) > 20


def test_failed_children_can_be_negatives_and_a_repair_is_judged_with_its_break(
    real_runs, tmp_path, default, attempts, programs
):
    negatives = ["kto_negatives=[reg,broken,cut_off]"]
    summary = prepare(tmp_path / "plain", real_runs, overrides=negatives)
    failed = {each.id for each in attempts.values() if each.after is None}
    cut = {name for name in failed if attempts[name].reply.count("```") % 2}
    assert (len(failed), len(cut)) == (46, 1)
    usual = ids(default, "kto")
    added = {row["id"]: row for row in rows(tmp_path / "plain", "kto") if row["id"] not in usual}
    assert {name: row["outcome"] for name, row in added.items()} == {
        name: "cut_off" if name in cut else "broken" for name in failed
    }
    assert {(row["label"], row["child_score"], row["gain"]) for row in added.values()} == {(False, None, None)}
    assert (summary["kept_labels"]["broken"], summary["kept_labels"]["cut_off"]) == (45, 1)
    assert ids(tmp_path / "plain") == ids(default)

    prepare(tmp_path / "credited", real_runs, overrides=[*negatives, "credit_repairs=true"])
    credited = {row["id"]: row for row in rows(tmp_path / "credited", "kto")}
    verdicts = Counter()
    fruitful = set()
    for repair in (attempts[name] for name in ids(default) if attempts[name].before is None):
        ancestor = repair.parent
        breaks = []
        while ancestor and working_score(ancestor["metrics"]) is None:
            breaks.append(ancestor["id"])
            ancestor = programs[repair.run].get(ancestor["parent_id"])
        before = ancestor and working_score(ancestor["metrics"])
        improved = before is None or repair.after > before
        if ancestor and ancestor["code"].strip() == repair.program["code"].strip():
            assert repair.id not in credited
            continue
        assert (credited[repair.id]["label"], credited[repair.id]["parent_score"]) == (improved, before)
        verdicts[improved] += 1
        fruitful.update(breaks if improved and ancestor else [])
    assert failed - credited.keys() == fruitful & failed
    assert verdicts[True] and verdicts[False]


def test_a_servers_refusal_and_a_draft_in_the_reasoning_are_no_negatives(tmp_path):
    failure = {"child_id": None, "child_code": None, "child_metrics": None, "error": "no edit"}
    broken = {"combined_score": 0, "error": "crash"}
    entries = [
        entry(0),
        entry(1, **failure, llm_response=edit("y = 0", "y = 1")),
        entry(2, **failure, llm_response="<think>Let me see", finish_reason="length"),
        entry(3, **failure, llm_response="The prompt is too long.", finish_reason="refused"),
        entry(4, child_metrics=broken, llm_response=f"<think>\n{edit('x = 0', 'x = 5')}\n</think>\nNo."),
        entry(5, finish_reason="length"),
    ]
    trace = write_lines(tmp_path / "task" / TRACE, entries)
    summary = prepare(tmp_path / "out", trace, overrides=["kto_negatives=[broken,cut_off]"])
    assert {row["iteration"]: row["outcome"] for row in rows(tmp_path / "out", "kto")} == {
        0: "imp",
        1: "broken",
        2: "cut_off",
    }
    assert dropped(summary) == {"no_child": 1, "working_to_broken": 1, "cut_off": 1}
    prepare(tmp_path / "bare", trace, overrides=["kto_negatives=[broken,cut_off]", "reasoning=drop"])
    assert {row["iteration"] for row in rows(tmp_path / "bare", "kto")} == {0, 1}


def test_reasoning_is_kept_capped_or_dropped(real_runs, tmp_path):
    """No real run has reasoning, so one is given a sentence of 14 bytes for each iteration."""
    trace = lines(real_runs / "soybean_yield/run" / TRACE)
    thinking = [line | {"reasoning": "Let me think. " * line["iteration"]} for line in trace]
    path = write_lines(tmp_path / "task" / TRACE, thinking)
    answers = {line["iteration"]: line["llm_response"].strip() for line in trace}
    for choice, most_sentences in {"keep": 20, "21": 5, "drop": 0}.items():  # 21 tokens are taken for 73 bytes
        prepare(tmp_path / choice, path, overrides=[f"reasoning={choice}"])
        table = rows(tmp_path / choice, "kto")
        assert len(table) == 18
        for row in table:
            (reply,) = row["completion"]
            assert reply["reasoning_content"] == ("Let me think. " * min(row["iteration"], most_sentences)).strip()
            assert reply["content"] == answers[row["iteration"]]
            assert row["chat_template_kwargs"] == {"enable_thinking": choice != "drop"}


def test_the_card_plots_each_group_and_the_summary_records_every_choice(default, attempts):
    summary = Prepared.open(default).summary
    assert summary["choices"]["kto_negatives"] == ["reg"]
    card = (default / "README.md").read_text()
    pictures = re.findall(r"!\[.*\]\((.*)\)", card)
    words = [{text.text for text in ElementTree.parse(default / name).iter()} for name in pictures]
    assert [names & {"nbody", "unknown", "diff", "rewrite"} for names in words] == [
        {"diff", "rewrite"},
        {"unknown"},
        {"nbody"},
    ]
    improved = [attempts[name] for name in ids(default) if attempts[name].task == "soybean_yield"]
    gains = sorted(each.after / each.before - 1 for each in improved if each.before is not None)
    middle = (gains[len(gains) // 2] + gains[(len(gains) - 1) // 2]) / 2
    assert summary["percentiles"]["task"]["soybean_yield"]["imp_gain"]["50"] == pytest.approx(middle, rel=1e-3)


def test_runs_that_share_a_name_are_told_apart(tmp_path):
    for number, folder in enumerate(["a/sorting", "b/sorting"]):
        write_lines(tmp_path / "logs" / folder / TRACE, [entry(number)])
    prepare(tmp_path / "out", tmp_path / "logs")
    assert {row["run"] for row in rows(tmp_path / "out")} == {"sorting", "sorting#2"}
