"""A setting has its effect or is refused, a path stays as typed, and the user's files are left alone."""

import os
import subprocess
from xml.etree import ElementTree

import pytest
import torch

from eft.cli import steps
from eft.errors import UserError
from eft.machine import gpu_count
from tests.helpers import eft, entry, lines, own_task, read, run, third_party_task, write_lines
from tests.training_helpers import steps_of, tiny

SEARCH = ["scripted=true", "seeds=1", "iterations=2"]
BY_STEP = "import runpy\ndef evaluate(path):\n    step = runpy.run_path(path)['step']\n    return %s"


@pytest.mark.parametrize(
    "override",
    ["python=python3", "+upstream.prism=anywhere", "model.max_length=9", "+endpoint.request.top_k=1", "metric=speed"],
)
def test_a_search_setting_that_would_do_nothing_is_refused(tmp_path, override):
    more = ["direction=maximize"] if override.startswith("metric") else []
    with pytest.raises(UserError, match="has no effect"):
        run("eval", "tasks=tammes_14", "model=tiny-qwen3.5", "dry_run=true", override, *more, f"out={tmp_path}")


def test_a_folders_edit_mode_and_templates_apply_unless_the_search_names_its_own(tmp_path):
    config = {"diff_based_evolution": False, "prompt": {"template_dir": "prompts"}}
    task = third_party_task(tmp_path / "task", BY_STEP % "{'combined_score': step}", config=config)
    (task / "prompts").mkdir()
    (task / "prompts/full_rewrite_user.txt").write_text("Mine.\n# Current Program\n```\n{current_program}\n```\n# Task")
    run("eval", f"tasks={task}", *SEARCH, f"out={tmp_path / 'own'}")
    run("eval", f"tasks={task}", *SEARCH, "search.mode=diff", f"out={tmp_path / 'diff'}")
    own, diff = (lines(tmp_path / out / "task/seed-0/transitions.jsonl")[0] for out in ("own", "diff"))
    assert (own["user"][:5], own["error"], "SEARCH" in diff["user"]) == ("Mine.", None, True)


def test_an_evaluator_with_several_metrics_needs_its_objective_named(tmp_path):
    task = third_party_task(tmp_path / "task", BY_STEP % "{'loss': step, 'size': 100 * step}", "step = 50")
    with pytest.raises(UserError, match=r"gives loss, size and no combined_score.*metric=NAME"):
        run("eval", f"tasks={task}", *SEARCH, f"out={tmp_path / 'out'}")
    run(
        "eval", f"tasks={task}", *SEARCH, "iterations=8", "metric=loss", "direction=minimize", f"out={tmp_path / 'out'}"
    )
    (result,) = read(tmp_path / "out/results.json")["results"]
    assert 0 < result["best"] < result["initial"] == 50


def test_a_sweep_trains_the_base_that_it_evaluates(small_data, tmp_path, launched):
    from eft.models.weights import tiny_folder

    search = "extra.eval='tasks=prism search=short seeds=1 iterations=1 max_new_tokens=1'"
    run("sweep", f"model.base={tiny_folder()}", f"data={small_data}", "num_tasks=1", search, f"out={tmp_path}")
    assert read(tmp_path / "tasks-1/finch/eft.json")["base"] == str(tiny_folder())
    assert read(tmp_path / "report/report.json")["comparisons"][0]["differences"] == []


def test_a_token_budget_and_a_limit_on_steps_both_apply(small_data, tmp_path):
    run("sft", *tiny(small_data, tmp_path, "token_budget=1", steps=3))
    assert len(steps_of(tmp_path)) == 1


def test_caps_and_the_validation_share_count_samples(tmp_path):
    trace = write_lines(tmp_path / "task/evolution_trace.jsonl", [entry(n, delta=float(n % 4 == 0)) for n in range(60)])
    run("prepare", f"sources={trace}", "max_per_task=10", "validation_share=0.2", f"out={tmp_path / 'out'}")
    assert read(tmp_path / "out/summary.json")["samples"]["sft"] == {"train": 8, "validation": 2}


def test_preparing_again_deletes_nothing_of_the_users(tmp_path):
    trace = write_lines(tmp_path / "task/evolution_trace.jsonl", [entry(0)])
    run("prepare", f"sources={trace}", f"out={tmp_path / 'data'}")
    mine = [write_lines(tmp_path / "data" / name, []) for name in ("sft/train-mine.parquet", ".staging/new/notes")]
    run("prepare", f"sources={trace}", f"out={tmp_path / 'data'}")
    assert all(path.exists() for path in mine)
    run("sft", *tiny(tmp_path / "data", tmp_path / "sft", "dry_run=true"))


@pytest.mark.parametrize("name", ["../toy", "a/b", ".hidden", "results.json", "red\x1b[31m"])
def test_a_task_name_that_is_no_folders_name_is_refused(tmp_path, name):
    task = own_task(tmp_path / "task", "run = lambda: 1", tasks={name: {}})
    with pytest.raises(UserError, match="cannot be a task's name"):
        run("eval", f"tasks={task}", *SEARCH, f"out={tmp_path / 'evals/out'}")
    assert not (tmp_path / "evals").exists()


@pytest.mark.parametrize("name", ["1e3", "1.10", "1_000", "true", "inf"])
def test_a_path_that_looks_like_a_number_stays_as_typed(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    run("eval", "tasks=tammes_14", *SEARCH, "token_cap=1e9", f"out={name}")
    run("report", f"runs=[{name}]", "out=report")
    assert sorted(path.name for path in tmp_path.iterdir()) == sorted([name, "report"])


def test_control_characters_reach_no_page_figure_or_terminal(tmp_path, capsys):
    out = tmp_path / "red\x1b[31m"
    run("eval", "tasks=tammes_14", *SEARCH, f"out={out}")
    run("report", f"runs={out}", f"out={tmp_path / 'report'}")
    pages = [(tmp_path / "report" / name).read_text() for name in ("report.md", "index.html")]
    assert not any("\x1b" in text for text in [*pages, capsys.readouterr().out])
    assert ElementTree.parse(tmp_path / "report/figures/curves.svg").getroot().tag.endswith("svg")


def test_a_cache_that_cannot_be_written_names_the_variable():
    done = eft("score", "task=tammes_14", env=os.environ | {"EFT_CACHE": "/sys/kernel"})
    assert (done.returncode, "set $EFT_CACHE" in done.stderr) == (1, True)


@pytest.fixture
def laptop_gpu(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: NVIDIA RTX 4070 Laptop GPU (UUID: GPU-1)'")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)


def test_a_gpu_that_torch_cannot_use_is_refused_with_the_cause(small_data, tmp_path, laptop_gpu, monkeypatch):
    def old_driver():
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 12020).")

    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "init", old_driver)
    assert gpu_count() == 1
    for command in (["sft", *tiny(small_data, tmp_path / "sft")], ["eval", "model=tiny-qwen3.5", "tasks=prism"]):
        with pytest.raises(UserError, match=r"too old.*update the NVIDIA driver.*CUDA_VISIBLE_DEVICES="):
            run(*command, f"out={tmp_path / command[0]}")


def test_a_pipelines_launcher_gives_training_time_to_save(tmp_path, monkeypatch):
    from torch.distributed.launcher.api import LaunchConfig

    def launch(command, env, **_):
        monkeypatch.setattr(os, "environ", env)
        assert LaunchConfig(1, 1, 1).shutdown_timeout >= 1800
        return subprocess.CompletedProcess(command, 0)

    monkeypatch.setattr(steps.subprocess, "run", launch)
    steps.Step.of("sft", [], tmp_path).run(accelerate=tmp_path / "config.yaml")
