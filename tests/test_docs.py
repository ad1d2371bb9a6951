"""The manual's commands. All are checked against their stage's settings, and the guides' are run at a small scale."""

import json
import re
import shlex

import pytest
import yaml
from openevolve.config import Config as OpenEvolveConfig

from benchmarks import finch_like
from eft import cli
from eft.cli.steps import Step
from tests.helpers import ROOT, edit, entry, lines, read, run, third_party_task, write_lines

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PAPER = ROOT / "docs/guide-paper.md"
OWN_LOGS = ROOT / "docs/guide-own-logs.md"
NEW_RECIPE = ROOT / "docs/guide-new-recipe.md"
_SCRIPTS = {script: stage for stage, (script, _) in cli.STAGES.items()}
_LOOP = re.compile(r"^for (\w+) in ([^;\n]+); do\n(.*?)^done$", re.DOTALL | re.MULTILINE)
_SCALED_DOWN = {
    "qwen3.5-9b": "tiny-qwen3.5",
    "smollm2-135m": "tiny-qwen3.5",
    "my-lab/my-model": "builtin:tiny-qwen3.5",
    "for seed in 0 1 2": "for seed in 0 1",
}


def blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def shell_lines(text):
    """The lines of a page's shell blocks, with continued lines joined and `for` loops unrolled."""

    def unroll(loop):
        name, values, body = loop.groups()
        return "".join(body.replace(f"${name}", value) for value in values.split())

    return _LOOP.sub(unroll, "".join(blocks(text, "(?:sh|bash)")).replace("\\\n", " ")).splitlines()


def commands(lines_of_shell):
    """The stage and the settings of each line that starts one, directly or through Accelerate."""
    for line in lines_of_shell:
        words = shlex.split(line, comments=True)
        if words[:1] == ["eft"] and "--help" not in words:
            yield words[1:]
        elif words[:2] == ["accelerate", "launch"]:
            place = next(place for place, word in enumerate(words) if word in _SCRIPTS or word in cli.STAGES)
            yield [_SCRIPTS.get(words[place], words[place]), *words[place + 1 :]]


def write_configs(text, folder):
    """Write each YAML block that names its place under conf/ in a comment."""
    for block in blocks(text, "yaml"):
        if named := re.search(r"# (conf/[\w/]+\.yaml)", block):
            (folder / named[1]).parent.mkdir(parents=True, exist_ok=True)
            (folder / named[1]).write_text(block)


@pytest.fixture
def follow(tmp_path, monkeypatch, capsys):
    """Runs a guide's commands in an empty working folder with the tiny model, and returns what they printed.

    `smaller` has settings that are added to each command of a stage, and `left_out` the stages that are not run.
    """
    monkeypatch.chdir(tmp_path)

    def follow_guide(page, smaller, left_out=()):
        text = page.read_text()
        for written, scaled_down in _SCALED_DOWN.items():
            text = text.replace(written, scaled_down)
        write_configs(text, tmp_path)
        for stage, *overrides in commands(shell_lines(text)):
            if stage not in left_out:
                run(stage, *Step.of(stage, overrides + shlex.split(smaller.get(stage, "")), tmp_path).overrides)
        return capsys.readouterr().out

    return follow_guide


def stages_of(model):
    return read(model / "eft.json")["stages"]


def assert_compared_on_equal_terms(report):
    """The tiny model writes no valid edit, so each verdict must be a tie. On unequal terms it would be null."""
    assert {each["distinguishable"] for each in report["comparisons"]} == {False}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_has_valid_settings(page, tmp_path, monkeypatch):
    text = page.read_text()
    write_configs(text, tmp_path)
    monkeypatch.chdir(tmp_path)
    inline = [each for each in re.findall(r"`(eft \w+ [\w.'\"+]+=[^`]+)`", text) if "NAME" not in each]
    for stage, *overrides in commands(shell_lines(text) + inline):
        cli.load_stage(stage, overrides)


def test_every_stage_is_shown_in_a_command():
    assert {stage for page in PAGES for stage, *_ in commands(shell_lines(page.read_text()))} == set(cli.STAGES)


@pytest.mark.long
def test_the_guide_to_reproducing_the_paper(follow, tmp_path, monkeypatch):
    rows = [
        finch_like.row(task, task, n, ["Improve it.", f"{task} {n}", "Hm.", edit("a", n), "a", str(n)], (1, n % 2 * 2))
        for task in ("frontier_cs_16", "ahc001", "circle_packing")
        for n in range(4)
    ]
    finch_like.write(tmp_path / "hub/data/train-00000.parquet", rows)
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda *_, **__: tmp_path / "hub")
    smaller = {
        "tasks": "download=false",
        "sft": "batch_size=2",
        "kto": "batch_size=4 kl_pairs=2",
        "eval": "tasks=circle_packing_26 search=short iterations=1 max_new_tokens=2",
    }
    # The doctor needs GPUs. It and the preset are run by test_doctor.py and test_experiments.py.
    printed = follow(PAPER, smaller, left_out=("doctor", "pipeline"))

    assert "8, ZeRO-3" in printed
    assert "Estimated hours" in printed
    assert read(tmp_path / "Finch-9B/eft.json")["tasks"] == ["ahc001", "frontier_cs_16"]
    assert [(each["stage"], each["samples"]) for each in stages_of(tmp_path / "Finch-9B-KTO")] == [
        ("sft", 4),
        ("kto", 8),
    ]
    report = read(tmp_path / "report/report.json")
    assert [each["model"] for each in report["runs"]][1:] == ["Finch-tiny", "Finch-tiny-KTO"]
    assert_compared_on_equal_terms(report)
    assert read(tmp_path / "evals/base/results.json")["terms"]["thinking"] is True  # as the samples have reasoning


@pytest.mark.long
def test_the_guide_to_your_own_logs(follow, tmp_path, server):
    evaluator = "import runpy\n\ndef evaluate(path):\n    return {'combined_score': runpy.run_path(path)['step']}"
    for task in ("sorting", "caching", "routing"):
        rows = [entry(n, 1.0 - 2 * (n % 2), user=f"Improve {task}, attempt {n}") for n in range(6)]
        write_lines(tmp_path / "logs" / task / "openevolve_output/evolution_trace.jsonl", rows)
        third_party_task(tmp_path / "tasks" / task, evaluator, "step = 1.5", {"prompt": {"system_message": task}})
    smaller = {
        "collect": f"endpoint.url={server.url} iterations=2",
        "sft": "batch_size=2 trainer.max_steps=1",
        "kto": "batch_size=2 trainer.max_steps=1",
        "eval": "iterations=1 max_new_tokens=2",
    }
    printed = follow(OWN_LOGS, smaller)

    assert json.loads(printed.splitlines()[0])["value"] == 1.5
    assert "8, ZeRO-3" in printed
    summary = read(tmp_path / "data/summary.json")
    assert (summary["read"], summary["dropped"]["named_held_out"]) == (3 * 6 + 2 * 2, 6)
    assert set(read(tmp_path / "finch/eft.json")["tasks"]) == {"sorting", "caching"}
    report = read(tmp_path / "report/report.json")
    assert report["runs"][1]["model"] == "Finch-tiny-KTO"
    assert_compared_on_equal_terms(report)
    assert len(lines(tmp_path / "searches/routing/seed-0/transitions.jsonl")) == 1
    assert (tmp_path / "searches/routing/seed-0/best.py").read_text() == "step = 1.5"
    assert read(tmp_path / "outputs/mine/sft/model/eft.json")["name"] == "Finch-mine"


def test_openevolve_understands_the_settings_that_the_guide_gives_it():
    settings = "".join(block for block in blocks(OWN_LOGS.read_text(), "yaml") if "# conf/" not in block)
    config = OpenEvolveConfig.from_dict(yaml.safe_load(settings))
    trace = config.evolution_trace
    assert (trace.enabled, trace.include_code, trace.include_prompts) == (True, True, True)
    (model,) = config.llm.models
    assert (model.name, model.api_base, model.max_tokens) == ("finch", "http://127.0.0.1:8000/v1", 256)


@pytest.mark.long
def test_the_guide_to_a_new_recipe(follow, tmp_path, launched):
    budget = 2000
    training = f"token_budget={budget} batch_size=2"
    probing = "tasks=tammes_14 prompts=2 samples=1 max_new_tokens=2"
    smaller = {
        "collect": "tasks=[step_sizes_8,step_sizes_16,tammes_14,quadrature_smooth_4] seeds=1 iterations=12",
        "sft": training,
        "probe": probing,
        "eval": "tasks=interpolation_nodes_7 seeds=2 iterations=1 max_new_tokens=2",
        # `launched` runs the steps in this process, and so one at a time. test_experiments.py runs them in lanes.
        "pipeline": f"cpu_lanes=1 \"extra.sft='{training}'\" \"extra.probe='{probing}'\"",
    }
    follow(NEW_RECIPE, smaller)

    trial = tmp_path / "trial"
    tasks = read(trial / "data/summary.json")["tasks"]
    assert {name for name, task in tasks.items() if task["sft"]["train"]} == {"step_sizes_8", "step_sizes_16"}
    (large,) = stages_of(trial / "sft/large-1/model")
    assert {"where": "gain > 0.01", "token_budget": budget, "training_seed": 1}.items() <= large["choices"].items()
    (renamed,) = stages_of(trial / "renamed/sft-0/model")
    assert renamed["choices"]["rename_variables"] is True
    # Both recipes have the same seeds, so only `where=` can have made their weights differ.
    weights = [(trial / f"sft/{recipe}-0/model/model.safetensors").read_bytes() for recipe in ("paper", "large")]
    assert len(set(weights)) == 2
    recipes = {"probe-report": ("large", 2), "report": ("large", 2), "renamed/report": ("renamed", 3)}
    for folder, recipe in recipes.items():
        report = read(trial / folder / "report.json")
        assert [(each["label"], each["trainings"]) for each in report["runs"]] == [("paper", 2), recipe]
        assert_compared_on_equal_terms(report)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
