"""Work is the same when its content is: a changed input is noticed, and a moved one is not taken for another."""

import shutil

import datasets
import pytest
import torch
from safetensors.torch import load_file, save_file

from eft.config import TaskSources
from eft.errors import UserError
from eft.models.checkpoints import hash_model
from eft.models.weights import tiny_folder
from eft.tasks.suites import resolve_one
from tests.helpers import entry, own_task, read, run, third_party_task, write_lines
from tests.training_helpers import steps_of, tiny, weights

SEARCH = "scripted=true seeds=1 iterations=2"


def pipeline(out, **steps):
    run("pipeline", "~experiment", "+about=Test", *(f"+steps.{k}='{v}'" for k, v in steps.items()), f"out={out}")


def test_a_pipeline_notices_logs_that_have_grown(tmp_path, launched, capsys):
    trace = write_lines(tmp_path / "task/evolution_trace.jsonl", [entry(0)])
    steps = {"data": f"prepare sources={trace}", "sft": "sft model=tiny-qwen3.5 data=$out/data"}
    pipeline(tmp_path / "out", **steps)
    pipeline(tmp_path / "out", **steps)
    assert (len(launched), capsys.readouterr().out.count("(finished)")) == (2, 2)
    write_lines(trace, [entry(0), entry(1)])
    with pytest.raises(UserError, match="different inputs"):
        pipeline(tmp_path / "out", **steps)
    assert read(tmp_path / "out/data/summary.json")["kept"] == 2


@pytest.mark.parametrize("edited", ["conf/search/mine.yaml", "task/verifier.py", "prompts/diff_user.txt"])
def test_a_pipeline_notices_an_edit_to_what_a_step_reads(tmp_path, launched, monkeypatch, edited):
    monkeypatch.chdir(tmp_path)
    own_task(tmp_path / "task", "run = lambda: 1")
    for name, text in {
        "conf/search/mine.yaml": "defaults: [paper, _self_]\n",
        "prompts/diff_user.txt": "Go.\n",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    step = f"eval tasks=task search=mine search.templates=prompts {SEARCH}"
    pipeline(tmp_path / "out", first=step)
    with (tmp_path / edited).open("a") as file:
        file.write("islands: 2\n")
    with pytest.raises(UserError, match="was made with different"):
        pipeline(tmp_path / "out", first=step)


@pytest.mark.parametrize(
    ("mistake", "error"),
    [
        ("eval model.path=$out/sft/model tasks=paper", "not every task is ready"),
        ("eval model.path=$out/sft/model tasks=prism iteratons=1", "did you mean iterations"),
        ("eval model.path=/no/model tasks=prism", "/no/model"),
        ("kto model=tiny-qwen3.5 model.path=$out/sft/model data=$out/data +trainer.optim=adamz", "adamz"),
        ("sweep model=tiny-qwen3.5 data=$out/data num_tasks=9 tasks=prism", "only 3 training tasks"),
        ("report runs=[$out/sft,/no/eval]", "/no/eval"),
    ],
)
def test_a_late_steps_mistake_stops_a_pipeline_before_any_training(small_data, tmp_path, launched, mistake, error):
    first = {"data": f"prepare sources={small_data.parent / 'logs'}", "sft": "sft model=tiny-qwen3.5 data=$out/data"}
    with pytest.raises(UserError, match=error):
        pipeline(tmp_path, **first, last=mistake)
    assert {stage for stage, *_ in launched} <= {"prepare"}


def test_the_papers_preset_says_what_it_lacks_before_it_starts(small_data, tmp_path, launched, capsys):
    preset = ["experiment=finch_9b", "values.model=tiny-qwen3.5", f"values.data='sources={small_data.parent}/logs'"]
    for dry_run in ("false", "true"):
        with pytest.raises(UserError, match="not every task is ready"):
            run("pipeline", *preset, f"dry_run={dry_run}", f"out={tmp_path}")
    assert (launched, "[6/6] eft report" in capsys.readouterr().out) == ([], True)


def as_bin(folder, scale):
    """The tiny model with its weights scaled, in PyTorch's own format."""
    shutil.copytree(tiny_folder(), folder)
    tensors = load_file(folder / "model.safetensors")
    torch.save({name: scale * tensor for name, tensor in tensors.items()}, folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    return folder


def test_models_in_pytorchs_format_are_told_apart_and_export(small_data, tmp_path):
    for scale in (1, 2):
        model = as_bin(tmp_path / f"model-{scale}", scale)
        run("kto", *tiny(small_data, tmp_path / f"kto-{scale}", f"model.path={model}", "seed=43", steps=1))
        assert steps_of(tmp_path / f"kto-{scale}")[0]["kl"] == 0
    run("export", f"checkpoint={tmp_path / 'kto-2/model'}", f"out={tmp_path / 'finch'}")
    assert weights(tmp_path / "finch").keys() == weights(tiny_folder()).keys()


@pytest.mark.parametrize("name", ["chat_template.jinja", "generation_config.json", "tokenizer.json", "config.json"])
def test_a_models_hash_covers_all_that_changes_its_replies_and_not_its_place(tmp_path, name):
    model = shutil.copytree(tiny_folder(), tmp_path / "model")
    (model / "README.md").write_text("Notes")
    assert hash_model(model) == hash_model(tiny_folder())
    (model / name).write_text((model / name).read_text() + " ")
    assert hash_model(model) != hash_model(tiny_folder())


def test_a_tasks_version_covers_every_file_and_setting_that_changes_its_scores(tmp_path):
    ours = own_task(tmp_path / "ours", "run = lambda: float(open('size.txt').read())", ships=["size.txt"])
    theirs = third_party_task(tmp_path / "theirs", "")
    (ours / "size.txt").write_text("1")
    changes = [
        (ours, "size.txt", "50"),
        (ours, "answers.json", "[]"),
        (theirs, "rubric.md", "Be brief."),
        (theirs, "config.yaml", "evaluator: {timeout: 1}"),
    ]
    for folder, name, text in changes:
        before = resolve_one(str(folder), TaskSources()).version
        moved = shutil.copytree(folder, tmp_path / name / folder.name)
        assert resolve_one(str(moved), TaskSources()).version == before
        (folder / name).write_text(text)
        assert resolve_one(str(folder), TaskSources()).version != before


def test_an_adapter_is_not_merged_onto_other_weights_at_its_bases_path(small_data, tmp_path):
    base = shutil.copytree(tiny_folder(), tmp_path / "base")
    run("sft", *tiny(small_data, tmp_path / "sft", f"model.path={base}", "peft=lora", steps=1))
    save_file(
        {name: 2 * each for name, each in load_file(base / "model.safetensors").items()}, base / "model.safetensors"
    )
    export = ["export", f"checkpoint={tmp_path / 'sft/model'}", f"out={tmp_path / 'finch'}"]
    with pytest.raises(UserError, match="moved or changed"):
        run(*export)
    run(*export, f"base={tiny_folder()}")
    assert torch.equal(*(weights(each)["model.norm.weight"] for each in (tmp_path / "finch", tiny_folder())))


def test_a_project_goes_on_after_it_has_moved(small_data, tmp_path, monkeypatch):
    def commands():
        yield "prepare", "sources=logs", "out=data"
        yield "sft", *tiny("data", "sft", "model.path=base", steps=1)
        yield "kto", *tiny("data", "kto", "sft_out=sft", "peft=lora", steps=1)
        yield "eval", "tasks=./task", "model.path=kto/model", "seeds=1", "iterations=1", "max_new_tokens=1", "out=eval"

    shutil.copytree(small_data.parent / "logs", tmp_path / "old/logs")
    shutil.copytree(tiny_folder(), tmp_path / "old/base")
    own_task(tmp_path / "old/task", "run = lambda: 1")
    monkeypatch.chdir(tmp_path / "old")
    for command in commands():
        run(*command)
    monkeypatch.chdir((tmp_path / "old").rename(tmp_path / "new"))
    for command in commands():
        run(*command)
    run("export", "checkpoint=kto/model", "out=finch")
    assert [stage["stage"] for stage in read("finch/eft.json")["stages"]] == ["sft", "kto"]


def test_other_logs_do_not_replace_prepared_data(tmp_path):
    for number, name in enumerate(["sorting", "hashing"]):
        write_lines(tmp_path / name / "evolution_trace.jsonl", [entry(number)])
    run("prepare", f"sources={tmp_path / 'sorting'}", f"out={tmp_path / 'data'}")
    with pytest.raises(UserError, match="made from other logs"):
        run("prepare", f"sources={tmp_path / 'hashing'}", f"out={tmp_path / 'data'}")


def test_the_datasets_library_gives_each_folder_its_own_rows(tmp_path):
    for place, count in (("a", 1), ("b", 3), ("b", 5)):
        trace = write_lines(tmp_path / place / "task/evolution_trace.jsonl", [entry(n) for n in range(count)])
        run("prepare", f"sources={trace}", f"out={tmp_path / place / 'data'}")
        assert len(datasets.load_dataset(str(tmp_path / place / "data"), "sft")["train"]) == count
