"""Conversations in prepared data: those that a search logged, those rebuilt from lineages, and renamed variables."""

import ast
import json
import re
from collections import Counter, defaultdict
from itertools import pairwise

import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eft.conversation import replay
from eft.data.renaming import Renaming
from eft.prompts import BadReply, apply_reply
from eft.records import Reply, Transition, Turn
from tests.helpers import contents, edit, entry, lines, run, write_lines
from tests.test_choosing_data import saved_programs
from tests.test_prepare import TRACE, dropped, prepare, rows

ALL_TURNS = "sft_labels=[imp,nc,reg,broken]"


def by_conversation(table):
    turns = defaultdict(list)
    for row in sorted(table, key=lambda row: len(row["prompt"])):
        turns[row["conversation"]].append(row)
    return turns


def texts(row):
    return [message["content"] for message in row["prompt"] + row["completion"]]


def assert_earlier_turns_are_prefixes(table):
    for name, turns in by_conversation(table).items():
        for earlier, later in pairwise(turns if name else []):
            asked = texts(earlier)[:-1]
            assert texts(later)[: len(asked)] == asked
            assert texts(earlier)[-1].startswith(texts(later)[len(asked)])  # a failed answer is shortened


def programs_of(row):
    """The parent and child, as a reader of the row's text alone finds them."""
    _, *earlier, user, answer = texts(row)
    rewrite = row["mode"] == "rewrite"
    parent, _ = replay([Turn(*pair) for pair in zip(earlier[::2], earlier[1::2], strict=True)], user, rewrite)
    language = re.findall(r"```(\w+)", texts(row)[1])[-1]
    return parent, apply_reply(parent, answer, rewrite, language)[0]


def new_names(before, after):
    """How two programs' variables correspond. Fails unless they are the same in all else but docstrings."""
    names = {}
    old_nodes, new_nodes = (list(ast.walk(ast.parse(program))) for program in (before, after))
    docstrings = {node.value for node in old_nodes if isinstance(node, ast.Expr)}
    for old, new in zip(old_nodes, new_nodes, strict=True):
        assert type(old) is type(new)
        for field, value in ast.iter_fields(old):
            if (type(old), field) in ((ast.Name, "id"), (ast.arg, "arg"), (ast.ExceptHandler, "name")):
                assert names.setdefault(value, getattr(new, field)) == getattr(new, field)
            elif not isinstance(value, ast.AST | list) and old not in docstrings:
                assert value == getattr(new, field)
    assert len(set(names.values())) == len(names)
    return {old: new for old, new in names.items() if old != new}


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    folder = tmp_path_factory.mktemp("searched")
    conversing = ["search=conversation", "search.templates=short", "search.turns=4"]
    run("collect", "tasks=[tammes_14,max_cut_50]", "iterations=12", *conversing, f"out={folder}")
    return folder


def test_a_searchs_turns_are_rows_and_validation_takes_whole_conversations(searched, tmp_path):
    logged = [Transition.from_dict(line) for path in searched.rglob("transitions.jsonl") for line in lines(path)]
    summary = prepare(tmp_path, searched, overrides=[ALL_TURNS, "validation_share=0.3"])
    assert {(row["run"], row["id"]): (row["prompt"], row["conversation"]) for row in rows(tmp_path)} == {
        (each.run, each.id): (each.messages, f"{each.run}:{each.conversation}") for each in logged
    }
    train, validation = (
        pq.read_table(tmp_path / f"sft/{split}-00000.parquet")["conversation"].to_pylist()
        for split in ("train", "validation")
    )
    assert (summary["conversations"], len(train), len(validation)) == (6, 16, 8)
    assert not set(train) & set(validation)


def test_a_held_out_task_is_recognised_in_an_earlier_turn(tmp_path):
    def turn(task, opening):
        scores = {"combined_score": 1.0}, {"combined_score": 2.0}
        history = (Turn(opening, "Done."),)
        made = Transition(task, task, "eft", "2", "S", "Better.", Reply(task), "a", "b", *scores, history=history)
        return json.loads(made.to_json())

    logs = [turn("mystery", "def rebalance_experts(weight)"), turn("sorting", "def sort(items)")]
    summary = prepare(tmp_path / "out", write_lines(tmp_path / "transitions.jsonl", logs))
    assert (dropped(summary), list(summary["tasks"])) == ({"held_out_task": 1}, ["sorting"])


def test_a_conversation_has_one_set_of_new_names_and_no_other_has_it(searched, tmp_path):
    prepare(tmp_path / "plain", searched, overrides=[ALL_TURNS])
    for name, more in {"renamed": "workers=1", "again": "workers=2", "reseeded": "seed=1"}.items():
        prepare(tmp_path / name, searched, overrides=[ALL_TURNS, "rename_variables=true", more])
    assert contents(tmp_path / "renamed") == contents(tmp_path / "again")
    plain = {(row["run"], row["id"]): row for row in rows(tmp_path / "plain")}
    renamings = defaultdict(set)
    for folder in ("renamed", "reseeded"):
        assert_earlier_turns_are_prefixes(rows(tmp_path / folder))
        for row in rows(tmp_path / folder):
            original = plain[row["run"], row["id"]]
            assert row["prompt"][0] == original["prompt"][0]
            for before, after in zip(programs_of(original), programs_of(row), strict=True):
                names = new_names(before, after)
                assert names.keys() >= {"height", "twist", "width"} or names.keys() >= {"push", "bias", "rounds"}
                renamings[folder, row["conversation"]].add(frozenset(names.items()))
    assert {len(each) for each in renamings.values()} == {1}
    assert len(set.union(*renamings.values())) == 12


PROGRAM = '''\
import numpy as np
from math import tau
LIMIT = 9
answer = 3

class Solver:
    size = 2

def run(seed, budget=4):
    """Walks by step."""
    step = 0.5
    step_size = scale = mean = 1.5
    label = sum = 0
    def inner(point):
        return point * step + tau
    np.random.normal(scale=scale).mean
    print("label", f"{step_size:.2f}\\n", mean, sum, label)
    return inner(LIMIT + seed + budget)'''


def test_only_a_programs_own_variables_are_renamed_and_prose_stays_prose():
    reply = "The first step is to raise step_size and `step`."
    error = """error: name 'step' is not defined\n    return point * step + tau\nscore: 1"""
    renaming = Renaming.draw("seed", [PROGRAM], "Write run().", [reply, error])
    names = new_names(PROGRAM, renaming.in_message(PROGRAM))
    assert names.keys() == {"LIMIT", "step", "step_size", "point"}
    assert renaming.in_message(reply) == "The first step is to raise {step_size} and `{step}`.".format(**names)
    assert renaming.in_message(error) == error.replace("step", names["step"]).replace("point", names["point"])
    assert "step" not in Renaming.draw("seed", [PROGRAM], "Tune step.", []).names
    assert Renaming.draw("seed", ["int main() { int step = 1; }"], "", []).names == {}


_names = st.sampled_from(["aa", "aa_b", "bb", "rb", "n", "size", "max", "np", "END", "Rate2"])
_statements = st.builds(
    str.format,
    st.sampled_from(
        [
            "{0} = {1} + 1",
            "{0} = {1}.{2}",
            "{0} = np.clip({1}, {2}={2})",
            "{0} = [{1} for {1} in {2}]  # of {1}",
            "{0} = lambda {1}: {1} * {2}",
            "{0} = {{'{1}': rb'\\n', 1: f'{{{2}!r}}\\n{1}'}}",
            "import {0} as {1}",
            "{0} = '```'",
        ]
    ),
    _names,
    _names,
    _names,
)


@given(st.lists(_statements, min_size=1, max_size=6), _statements, st.data(), st.booleans())
def test_the_renamed_edit_turns_the_renamed_parent_into_the_renamed_child(body, new, data, in_function):
    indent = "    " * in_function
    parent = "def run():\n" * in_function + "\n".join(indent + line for line in body)
    answer = f"I change aa.\n{edit(indent + data.draw(st.sampled_from(body)), indent + new)}"
    child, _ = apply_reply(parent, answer, rewrite=False)
    prompt = f"# Current Program\n```python\n{parent}\n```\n\n# Task\nGo"
    renaming = Renaming.draw(str(body), [parent, child], "", [prompt, answer])
    renamed_parent, _ = replay([], renaming.in_message(prompt), rewrite=False)
    renamed_child, _ = apply_reply(renamed_parent, renaming.in_message(answer), rewrite=False)
    assert new_names(parent, renamed_parent) | new_names(child, renamed_child) == renaming.names


def test_a_family_tree_becomes_conversations_in_a_searchs_words(tmp_path):
    scores = {0: 1.0, 1: 2.0, 2: 0.5, 3: 1.5, 4: 3.0, 5: 1.6, 6: 0.0}
    trace = [
        entry(
            child,
            parent_id=f"child-{parent}",
            parent_code=f"x = {parent}",
            child_code=f"x = {child}",
            llm_response=edit(f"x = {parent}", f"x = {child}"),
            parent_metrics={"combined_score": scores[parent]},
            child_metrics={"combined_score": scores[child]} | ({"error": "crash"} if child == 6 else {}),
        )
        for child, parent in {1: 0, 2: 0, 3: 0, 4: 1, 5: 3, 6: 0}.items()
    ]
    path = write_lines(tmp_path / "task" / TRACE, trace)
    prepare(tmp_path / "out", path, overrides=[ALL_TURNS, "conversations=short"])
    turns = by_conversation(rows(tmp_path / "out"))
    assert {name: [row["iteration"] for row in each] for name, each in turns.items()} == {
        "task:child-2": [2, 3, 6, 1, 4],
        "task:child-5": [5],
    }
    last = texts(turns["task:child-2"][-1])
    assert last[1].startswith("Fitness: 1\n\n# Current Program\n```python\nx = 0\n```")
    assert last[3::2] == [
        "Worse. Undone.\nx = 0 # smaller won",
        "Better. Undone.\nx = 0 # larger won",
        "Failed. Undone.\nerror: crash\nx = 0 # smaller won",
        "Better. Kept.\nx = 1 # larger won",
    ]


def test_real_lineages_are_rebuilt_and_renamed_into_turns_that_give_the_logged_programs(real_runs, tmp_path):
    saved = {name: program for run in real_runs.glob("*/*") for name, program in saved_programs(run).items()}
    prepare(tmp_path / "single", real_runs, overrides=[ALL_TURNS])
    conversing = [ALL_TURNS, "conversations=true", "conversation_tokens=12000"]
    summary = prepare(tmp_path / "rebuilt", real_runs, overrides=conversing)
    rebuilt = {row["id"]: row for row in rows(tmp_path / "rebuilt")}
    assert {name: row["outcome"] for name, row in rebuilt.items()} == {
        row["id"]: row["outcome"] for row in rows(tmp_path / "single")
    }

    def gives_its_child(program):
        ((template, prompt),) = program["prompts"].items()
        parent = re.search(r"# Current Program\n```(\w+)\n(.*)\n```\s+# Task", prompt["user"], re.DOTALL)
        try:
            child, _ = apply_reply(parent[2], prompt["responses"][-1].strip(), "rewrite" in template, parent[1])
        except BadReply:
            return False
        return child.strip() == program["code"].strip()

    turns = {name: row for name, row in rebuilt.items() if row["conversation"]}
    assert turns.keys() == {name for name in rebuilt if gives_its_child(saved[name])}
    assert summary["turns"] == len(turns) > 250
    assert max(Counter(row["conversation"] for row in turns.values()).values()) > 5
    assert_earlier_turns_are_prefixes(turns.values())
    for name, row in turns.items():
        parent, child = programs_of(row)
        assert child.strip() == saved[name]["code"].strip()
        assert row["parent_id"] not in saved or parent.strip() == saved[row["parent_id"]]["code"].strip()
        assert len(row["prompt"]) == 2 or len("".join(texts(row)).encode()) <= 12001 * 3.5

    summary = prepare(tmp_path / "renamed", real_runs, overrides=[*conversing, "rename_variables=true"])
    renamed = {row["id"]: row for row in rows(tmp_path / "renamed")}
    in_python = {name for name in renamed if saved[name]["language"] == "python"}
    assert {name for name in renamed if renamed[name] != rebuilt[name]} == in_python
    assert summary["renamed"] == len(in_python)
    assert_earlier_turns_are_prefixes(renamed.values())
    for name in sorted(in_python & turns.keys())[::4]:
        assert new_names(saved[name]["code"], programs_of(renamed[name])[1])
