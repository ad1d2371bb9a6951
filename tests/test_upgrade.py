"""Folders that the last release wrote still open, resume and report. Its code is taken from the git history."""

import io
import os
import re
import shutil
import subprocess
import sys
import tarfile

import pytest

from eft.config import TaskSources
from eft.errors import UserError
from eft.search.journal import read_transitions
from eft.tasks.suites import resolve
from tests.helpers import ROOT, contents, entry, lines, own_task, read, run, third_party_task, wait_for, write_lines
from tests.stand_in import mutate
from tests.training_helpers import assert_same_weights, tiny

pytestmark = pytest.mark.long

RELEASE = "8c499c2"
# Runs one command after another, so that torch is imported once. The sandbox's server must be the release's too.
DRIVER = """
import shlex, sys
from eft import cli
from eft.sandbox import client
client._INHERITED += ("PYTHONPATH",)
for line in sys.argv[1:]:
    sys.argv = ["eft", *shlex.split(line)]
    cli.main()
"""
WRITE_TASK_VERSIONS = """
import json, pathlib, sys
from eft.config import TaskSources
from eft.tasks.suites import resolve
tasks = resolve(sys.argv[1:], TaskSources())
pathlib.Path("versions.json").write_text(json.dumps({task.name: task.version for task in tasks}))
"""
# The release needs this function, which some builds of Python lack.
SUPPLY_PIDFD_OPEN = "import ctypes, os; os.pidfd_open = lambda pid, flags=0: ctypes.CDLL(None).syscall(434, pid, 0)"
BRIEF = "tasks=tammes_14 search=short seeds=1 iterations=2 max_new_tokens=2"


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """A function that starts the released eft in a folder, with some commands."""
    archived = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True)
    if archived.returncode:
        pytest.skip("this checkout lacks the released commit")
    source = tmp_path_factory.mktemp("release")
    with tarfile.open(fileobj=io.BytesIO(archived.stdout)) as archive:
        archive.extractall(source, filter="data")
    (source / "src/sitecustomize.py").write_text(SUPPLY_PIDFD_OPEN)

    def start(folder, *commands, driver=DRIVER):
        environment = os.environ | {"PYTHONPATH": str(source / "src")}
        return subprocess.Popen([sys.executable, "-P", "-c", driver, *commands], cwd=folder, env=environment)

    return start


def test_finished_folders_stay_as_they_are_and_feed_todays_stages(release, small_data, tmp_path, monkeypatch):
    commands = [
        f"prepare sources={small_data.parent / 'logs'} out=data",
        "sft " + " ".join(tiny("data", "sft", steps=1)),
        "kto " + " ".join(tiny("data", "kto", "sft_out=sft", "peft=lora", steps=1)),
        "export checkpoint=kto/model out=finch",
        f"eval model=tiny-qwen3.5 {BRIEF} out=base",
        f"eval model.path=finch {BRIEF} out=tuned",
        "ttrl model=tiny-qwen3.5 task=prism search=short steps=1 parents=1 rollouts=3 max_new_tokens=1 out=ttrl",
        "policy tasks=CartPole-v1 scripted=true budget=4 episodes=2 out=policy",
        "eval tasks=psd_cone_projection scripted=true seeds=1 iterations=1 out=timed",
        "report runs=[base,tuned] out=report",
    ]
    assert release(tmp_path, *commands).wait() == 0
    monkeypatch.chdir(tmp_path)

    def kept():
        return {name: content for name, content in contents(tmp_path).items() if not name.startswith("report/")}

    before = kept()
    for command in commands:
        run(*command.split())
    assert kept() == before
    assert "thinking: true and false" in read("report/report.json")["comparisons"][0]["verdict"]

    run("export", "checkpoint=kto/model", "out=again")
    run("export", "checkpoint=ttrl/prism/seed-0/adapter", "out=adapted")
    run("sft", *tiny("data", "more", "model.path=finch", steps=1))
    run("eval", "model=tiny-qwen3.5", *BRIEF.split(), "thinking_like=tuned", "out=today")
    run("report", "runs=[today,tuned]", "out=report")
    assert read("report/report.json")["comparisons"][0]["distinguishable"] is False
    for folder in ("ttrl", "policy"):
        run("report", f"runs={folder}", "out=report")
    run("report", f"runs=[timed,{shutil.copytree('timed', 'timed-too')}]", "out=report")
    assert "luckiest measurement" in read("report/report.json")["warnings"][0]
    with pytest.raises(UserError, match="different inputs"):
        run("eval", "model.path=more/model", *BRIEF.split(), "out=tuned")


def test_prepared_data_stays_as_it_is_until_its_logs_grow(release, tmp_path, monkeypatch):
    # The release made a sample of each of these. Today's code drops the first, and gives the second no label.
    dropped_today = {
        "comment": entry(1, child_code="x = 0  # better"),
        "averaged": entry(1, parent_metrics={"a": 1, "b": 1}, child_metrics={"a": 2, "b": 2}),
    }
    commands = [f"prepare sources={name}.jsonl out={name}" for name in dropped_today]
    for name, row in dropped_today.items():
        write_lines(tmp_path / f"{name}.jsonl", [entry(0), row])
    assert release(tmp_path, *commands).wait() == 0
    monkeypatch.chdir(tmp_path)
    (tmp_path / "comment.jsonl").touch()  # as if it had been copied

    for command, (name, row) in zip(commands, dropped_today.items(), strict=True):
        before = contents(tmp_path / name)
        assert read(f"{name}/summary.json")["kept"] == 2
        run(*command.split())
        assert contents(tmp_path / name) == before

        log = write_lines(tmp_path / f"{name}.jsonl", [entry(0), row, entry(2), entry(3)])
        os.utime(log, (0, 0))  # as if it had been unpacked from an archive
        run(*command.split())
        assert read(f"{name}/summary.json")["kept"] == 3


def test_a_step_of_a_sweep_keeps_the_thinking_mode_that_it_began_with(release, server, small_data, tmp_path):
    command = ["eval", *BRIEF.split(), *server.overrides, f"out={tmp_path / 'tasks-0/eval'}"]
    assert release(tmp_path, " ".join(command)).wait() == 0
    command.append(f"thinking_like={small_data}")  # today's sweeps and presets add this
    with pytest.raises(UserError, match="thinking was None, now False"):
        run(*command)

    write_lines(tmp_path / "run.json", [{"format": 1, "stage": "sweep", "config": {}, "inputs": {}, "finished": False}])
    before = contents(tmp_path)
    run(*command)
    assert contents(tmp_path) == before


def test_built_in_tasks_have_the_versions_that_the_release_recorded(release, tmp_path):
    """Otherwise its folders are refused. After a change to a family's code, add the old hash to migration.py."""
    assert release(tmp_path, "offline", "training", "circle_packing_32", driver=WRITE_TASK_VERSIONS).wait() == 0
    recorded = read(tmp_path / "versions.json")
    today = resolve(list(recorded), TaskSources(start="short"))
    assert (len(recorded), {task.name: task.version_in_format_1 for task in today}) == (59, recorded)


def test_a_killed_training_run_resumes(release, small_data, tmp_path):
    def command(out):
        return ["sft", *tiny(tmp_path / "data", tmp_path / out, "trainer.save_steps=1", steps=30, batch_size=1)]

    prepare = f"prepare sources={small_data.parent / 'logs'} out=data"
    with release(tmp_path, prepare, " ".join(command("killed"))) as process:
        wait_for(lambda: any(tmp_path.glob("killed/checkpoint-*/whole.json")))
        process.kill()
    assert not read(tmp_path / "killed/run.json")["finished"]
    for out in ("killed", "whole"):
        run(*command(out))
    assert_same_weights(tmp_path / "killed", tmp_path / "whole", atol=0)


def test_a_stopped_search_goes_on_under_the_terms_that_it_began_with(release, server, tmp_path):
    # Negative scores, several metrics, a config with rewrites and a shipped file are all read otherwise today.
    evaluator = "import runpy\ndef evaluate(path):\n    return {'a': -runpy.run_path(path)['step'], 'b': -1}"
    theirs = third_party_task(tmp_path / "theirs", evaluator, "step = 5", {"diff_based_evolution": False})
    ours = own_task(tmp_path / "ours", "size = 5\nrun = lambda: size", ships=["notes.txt"])
    (ours / "notes.txt").touch()
    command = ["eval", f"tasks=[{theirs},{ours}]", "seeds=1", "iterations=16", *server.overrides, f"out={tmp_path}/out"]

    def sometimes_broken(body):
        reply = mutate(body)
        return reply if body["seed"] % 3 else {"content": reply["content"].replace("\n>>>", " +\n>>>")}

    server.answer = lambda body: 401 if len(server.requests) > 22 else sometimes_broken(body)
    assert release(tmp_path, " ".join(command)).wait() == 1
    earlier = lines(tmp_path / "out/theirs/seed-0/transitions.jsonl")
    assert any("error" in row["child_metrics"] for row in earlier)
    server.answer = sometimes_broken
    run(*command)
    rows = lines(tmp_path / "out/theirs/seed-0/transitions.jsonl")
    assert (rows[: len(earlier)], len(rows), rows[-1]["error"]) == (earlier, 16, None)
    assert "top_k" not in server.requests[-1]
    run("report", f"runs={tmp_path / 'out'}", f"out={tmp_path / 'report'}")
    run("prepare", f"sources={tmp_path / 'out'}", f"out={tmp_path / 'data'}")
    assert read(tmp_path / "data/summary.json")["read"] == 32


def test_a_finished_evaluation_grows_into_what_the_release_would_have_made_at_once(release, tmp_path, capsys):
    command = "eval scripted=true search=paper"
    whole = "tasks=[interpolation_nodes_7,tammes_14] seeds=2 iterations=9"
    part = "tasks=interpolation_nodes_7 seeds=1 iterations=6"
    assert release(tmp_path, f"{command} {part} out=grown", f"{command} {whole} out=whole").wait() == 0
    run("show", f"run={tmp_path / 'whole'}")
    assert re.search(r"interpolation_nodes_7 +18/18 .* invalid answer", capsys.readouterr().out)
    before = (tmp_path / "grown/interpolation_nodes_7/seed-0/transitions.jsonl").read_bytes()
    run(*command.split(), *whole.split(), f"out={tmp_path / 'grown'}")

    def attempts(out):
        return [each for path in sorted(out.glob("*/*/transitions.jsonl")) for each in read_transitions(path)]

    assert len(attempts(tmp_path / "whole")) == 36
    assert attempts(tmp_path / "grown") == attempts(tmp_path / "whole")
    assert (tmp_path / "grown/interpolation_nodes_7/seed-0/transitions.jsonl").read_bytes().startswith(before)
    grown, at_once = (read(tmp_path / out / "run.json") | {"packages": None} for out in ("grown", "whole"))
    assert grown == at_once
