"""Logs of open-galapagos, made by running its scaffolds against a server on loopback.

The task is to guess 5. Each reply adds a line with a new guess, so a program's last two guesses give its label.
"""

import gzip
import itertools
import json
import random
import re
import shutil
from collections import Counter
from types import SimpleNamespace

import galapagos
import pytest
from galapagos.trajectory import EvolutionaryTrajectory, convert_run_dir

import eft
from eft.data.recording import log_prompts
from eft.errors import UserError
from tests.helpers import edit, lines, read, write_lines
from tests.stand_in import StandIn
from tests.test_prepare import counts, dropped, prepare, rows

SCAFFOLDS = ("openevolve", "adaevolve", "evox", "best_of_n", "best_of_n_attempts", "topk", "beam_search")
EVALUATOR = """import runpy
def evaluate(path):
    miss = abs(runpy.run_path(path)["guess"] - 5)
    return {"combined_score": -miss, "miss": miss}
"""


@pytest.fixture
def model():
    with StandIn() as server:
        server.replies = {}
        numbers = random.Random(0)

        def answer(body):
            guess = "1 / 0" if len(server.requests) % 7 == 3 else round(numbers.uniform(0, 10), 6)
            reply = edit("# end", f"guess = {guess}\n# end")
            if "CANDIDATE" in str(body):  # meta_harness takes whole programs
                reply = f"```python\nguess = {guess}\n```"
            server.replies[reply] = body["messages"]
            return {"content": reply}

        server.answer = answer
        yield server


@pytest.fixture
def search(model, tmp_path, monkeypatch):
    """Runs a scaffold as a new process would, with ids that count from 1. Gives the programs that it evaluated."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def run(name, folder, recorded=False, task="guess_five", iterations=8, trajectory=True, resume=False, **settings):
        monkeypatch.setattr("galapagos.records._ids", itertools.count(1))
        own = tmp_path / "task"
        write_lines(own / "card.yaml", [{"name": task, "description": "Guess my number."}])
        (own / "initial_program.py").write_text("guess = 1\n# end\n")
        (own / "evaluator.py").write_text(EVALUATOR)
        config = galapagos.load_config(name)
        for key, value in {"proposer.mode": "llm", "general.checkpoint_interval": 3, **settings}.items():
            config.set(key, value)
        client = galapagos.load_model("stand-in", host=model.url, api_key="none")
        scaffold = galapagos.load_scaffold(name, config=config, model=client)
        monkeypatch.setattr("galapagos.components.evaluator.time", SimpleNamespace(sleep=lambda _: None))
        if recorded:
            log_prompts(scaffold, folder)
        result = scaffold.run(
            galapagos.load_task(path=str(own), offline=True),
            max_iterations=iterations,
            run_dir=str(folder),
            trajectory_path=str(folder / "trajectory.jsonl") if trajectory else None,
            resume_from=str(folder) if resume else None,
        )
        return [genome.content for genome in result.history[1:]]

    return run


def guesses(text):
    return re.findall(r"^guess = (.*)", text, re.MULTILINE)


def label(program):
    """What the last guess did, or None if the program fails."""
    *_, before, after = guesses(program)
    if "1 / 0" in program:
        return None
    return "imp" if abs(float(after) - 5) < abs(float(before) - 5) else "reg"


def expected_samples(programs):
    return {guesses(program)[-1]: label(program) == "imp" for program in programs if label(program)}


def samples(folder):
    return {guesses(row["completion"][0]["content"])[0]: row["label"] for row in rows(folder, "kto")}


def with_proposals(export, model, **task):
    """Fill in the prompts and replies, for which ETIF has a place that the package's exporter leaves empty."""
    document = read(export)
    document["task"] |= task
    for step in document["steps"][1:]:
        reply = edit("# end", f"guess = {guesses(step['genome']['content']['inline'])[-1]}\n# end")
        system, user = (message["content"] for message in model.replies[reply])
        assistant = {"response": reply, "reasoning_content": "Hm."}
        step["proposal"] = {"operator": "edit", "proposer": "p", "system": system, "user": user, "assistant": assistant}
    export.write_text(json.dumps(EvolutionaryTrajectory.model_validate(document).to_json_dict()))
    return export


@pytest.mark.parametrize("name", SCAFFOLDS)
def test_a_recorded_run_gives_what_the_server_saw_with_the_right_labels(search, model, tmp_path, name):
    programs = search(name, tmp_path / "run", recorded=True)
    summary = prepare(tmp_path / "data", tmp_path / "run")
    assert samples(tmp_path / "data") == expected_samples(programs)
    assert summary["read"] == len(programs) >= 7  # EvoX counts a second try as an iteration
    assert (list(summary["tasks"]), list(summary["scaffolds"]), summary["warnings"]) == (["guess_five"], [name], [])
    for row in rows(tmp_path / "data", "kto"):
        assert row["prompt"] == model.replies[row["completion"][0]["content"]]


@pytest.mark.parametrize("name", [*SCAFFOLDS, "meta_harness"])
def test_no_scaffold_saves_prompts_by_itself_and_the_message_says_what_to_do(search, tmp_path, name):
    # With more islands, AdaEvolve's runs fail the exporter's own check of their parents.
    search(name, tmp_path / "run", iterations=2, **{"population.num_islands": 1})
    export = convert_run_dir(tmp_path / "run")
    assert not [path for path in (tmp_path / "run").rglob("*.*") if "Guess my number" in path.read_text()]
    advice = "search with another scaffold" if name == "meta_harness" else "log_prompts"
    for source in (tmp_path / "run", export):
        with pytest.raises(UserError, match=f"(\\d) transitions read, \\1 no_prompt.*without prompts.*{advice}"):
            prepare(tmp_path / "data", source)


def test_a_scaffold_whose_replies_have_no_score_of_their_own_is_not_recorded(search, tmp_path):
    with pytest.raises(UserError, match="meta_harness does not make one program from one prompt"):
        search("meta_harness", tmp_path / "run", recorded=True)


def test_a_run_and_its_exports_count_once_wherever_they_lie(search, tmp_path):
    recorded = search("topk", tmp_path / "logs/a", recorded=True)
    plain = search("topk", tmp_path / "logs/b")
    for run in "ab":
        convert_run_dir(tmp_path / "logs" / run)
        convert_run_dir(tmp_path / "logs" / run, out_path=tmp_path / f"exports/{run}.json", inline_threshold=20)
    summary = prepare(tmp_path / "data", tmp_path / "logs", tmp_path / "exports", tmp_path / "logs/a/etif.json")
    labels = Counter(label(program) or "reg" for program in recorded + plain)
    assert counts(summary) == (labels["imp"], 0, labels["reg"])
    assert (summary["read"], dropped(summary)["no_prompt"]) == (16, 8)
    assert samples(tmp_path / "data") == expected_samples(recorded)


@pytest.mark.parametrize("name", ["openevolve", "adaevolve"])
def test_copies_for_other_islands_are_no_attempts(search, tmp_path, name):
    migrating = {"population.migration_interval": 2, "selection_policy.migration_interval": 2}
    programs = search(name, tmp_path / "run", recorded=True, trajectory=False, iterations=12, **migrating)
    population = lines(tmp_path / "run/checkpoints/checkpoint_12/population.jsonl")
    assert any(member["metadata"].keys() & {"migrant", "migrated_from"} for member in population)
    assert prepare(tmp_path / "data", tmp_path / "run")["read"] == len(programs)


def test_a_resumed_run_gives_ids_again_and_no_child_gets_the_wrong_parent(search, tmp_path):
    search("topk", tmp_path / "run", recorded=True, iterations=4)
    with (tmp_path / "run/prompts.jsonl").open("a") as file:
        file.write('{"eft_transition": 2, "ta')
    search("topk", tmp_path / "run", recorded=True, iterations=10, resume=True)
    children = lines(tmp_path / "run/trajectory.jsonl")[1:]
    assert len({child["id"] for child in children}) < len(children) == 10
    summary = prepare(tmp_path / "data", tmp_path / "run")
    assert samples(tmp_path / "data") == expected_samples(child["content"] for child in children)
    assert summary["read"] == 10
    (tmp_path / "run/prompts.jsonl").unlink()
    attempts = eft.transitions(tmp_path / "run").dropna(subset="parent_code")
    assert len(attempts) > 5
    for attempt in attempts.itertuples():
        assert guesses(attempt.parent_code) == guesses(attempt.child_code)[:-1]


def test_iterations_in_parallel_keep_their_own_prompts(search, model, tmp_path):
    programs = search("topk", tmp_path / "run", recorded=True, **{"general.max_parallel_iteration": 4})
    prepare(tmp_path / "data", tmp_path / "run")
    assert samples(tmp_path / "data") == expected_samples(programs)
    for row in rows(tmp_path / "data", "kto"):
        assert row["prompt"] == model.replies[row["completion"][0]["content"]]


def test_an_export_with_proposals_is_labelled_by_its_own_metric_unless_the_user_names_one(search, model, tmp_path):
    expected = expected_samples(search("topk", tmp_path / "run"))
    export = with_proposals(convert_run_dir(tmp_path / "run"), model, metric="miss", direction="minimize")
    assert prepare(tmp_path / "own", tmp_path / "run")["read"] == 8
    assert samples(tmp_path / "own") == expected
    assert {row["completion"][0]["reasoning_content"] for row in rows(tmp_path / "own", "kto")} == {"Hm."}
    opposite = {guess: not improved for guess, improved in expected.items()}
    prepare(tmp_path / "named", f"{{path:{export},metric:miss,direction:maximize}}")
    assert samples(tmp_path / "named") == opposite
    prepare(tmp_path / "lowest", with_proposals(export, model, metric="combined_score"))
    assert samples(tmp_path / "lowest") == opposite


@pytest.mark.parametrize(("task", "held_out"), [("adrs_prism", "prism"), ("frontiercs_problem_301", "frontier_cs_301")])
def test_held_out_tasks_are_known_by_the_name_in_the_log(search, model, tmp_path, task, held_out):
    search("topk", tmp_path / "logs/a", recorded=True, task=task, iterations=2)
    search("topk", tmp_path / "b", task=task, iterations=2)
    with_proposals(convert_run_dir(tmp_path / "b", out_path=tmp_path / "logs/b.json"), model)
    search("topk", tmp_path / "logs/c", recorded=True, task="frontiercs_problem_5", iterations=3)
    summary = prepare(tmp_path / "data", tmp_path / "logs")
    assert dropped(summary)["held_out_task"] == 4
    assert [row["matches"] for row in summary["held_out"]] == [held_out]
    assert list(summary["domains"]) == ["algorithmic/competitive_programming"]


def test_an_export_names_no_file_outside_its_folder_and_none_that_has_changed(search, tmp_path):
    search("topk", tmp_path / "run", iterations=3)
    export = convert_run_dir(tmp_path / "run", inline_threshold=0)
    document = read(export)
    outside, changed, whole = (step["genome"]["content"] for step in document["steps"][1:])
    (tmp_path / "run" / outside["path"]).rename(tmp_path / "secret")
    outside["path"] = "../secret"
    (tmp_path / "run" / changed["path"]).write_text("guess = 5")
    export.write_text(json.dumps(document))
    assert list(eft.transitions(export).child_code.dropna()) == [(tmp_path / "run" / whole["path"]).read_text()]


def test_logs_may_be_saved_otherwise_and_damage_is_named(search, tmp_path):
    search("topk", tmp_path / "clean", recorded=True, iterations=4)
    convert_run_dir(tmp_path / "clean")
    expected = prepare(tmp_path / "data", tmp_path / "clean")["labels"]
    shutil.copytree(tmp_path / "clean", tmp_path / "run")
    for path in (tmp_path / "run").rglob("*.json*"):
        saved = b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n")
        path.write_bytes(gzip.compress(saved) if path.name == "etif.json" else saved)
    assert prepare(tmp_path / "again", tmp_path / "run")["labels"] == expected
    with (tmp_path / "run/trajectory.jsonl").open("a") as file:
        file.write('{"id": "g000009"}\n')
    with pytest.raises(UserError, match=r"trajectory.jsonl, line 6: content"):
        prepare(tmp_path / "damaged", tmp_path / "run")
