import math
import re
import shutil
import subprocess

import datasets
import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from trl import KTOConfig, KTOTrainer, SFTConfig, SFTTrainer

from eft.errors import UserError
from eft.models import chat, hardware
from eft.models.loading import load_model
from eft.models.weights import tiny_folder
from eft.training import reference
from eft.training.kto import class_weights
from eft.training.micro_steps import MicroSteps
from eft.training.trainer import StepTrainer
from tests.helpers import EFT, entry, lines, read, run, wait_for, write_lines
from tests.training_helpers import (
    IN_ORDER,
    SGD,
    assert_same_steps,
    assert_same_weights,
    peak_bytes,
    steps_of,
    tiny,
    weights,
)


@pytest.fixture(scope="module")
def start():
    return f"model.path={tiny_folder()}"


def stock(kind, config, data, out, batch_size, **settings):
    """Three steps of SGD with TRL's own trainer."""
    plain = {
        "optim": "sgd",
        "lr_scheduler_type": "constant",
        "max_grad_norm": 0,
        "train_sampling_strategy": "sequential",
    }
    quiet = {"use_cpu": True, "bf16": False, "logging_steps": 1, "report_to": [], "save_strategy": "no"}
    arguments = config(
        out, per_device_train_batch_size=batch_size, max_steps=3, max_length=None, **plain, **quiet, **settings
    )
    models = [load_model(tiny_folder(), torch.float32) for _ in range(2 if kind is KTOTrainer else 1)]
    trainer = kind(*models, args=arguments, train_dataset=data, processing_class=chat.load_tokenizer(tiny_folder()))
    trainer.train()
    trainer.save_model(out / "model")
    return [row for row in trainer.state.log_history if "loss" in row]


def test_sft_has_the_losses_and_the_gradient_of_stock_trl(small_data, tmp_path):
    data = datasets.load_dataset(str(small_data), "sft")["train"]
    theirs = stock(SFTTrainer, SFTConfig, data, tmp_path / "stock", 5, learning_rate=0.1)
    run("sft", *tiny(small_data, tmp_path / "ours", *SGD, IN_ORDER, "trainer.learning_rate=0.1"))
    assert_same_steps(steps_of(tmp_path / "ours"), theirs)
    assert_same_weights(tmp_path / "ours", tmp_path / "stock", atol=1e-6)


@pytest.mark.parametrize(("good", "bad"), [(1.0, 1.0), (2.0, 0.25)])
def test_kto_has_the_gradient_of_stock_trl_given_the_same_pairs(small_data, tmp_path, start, good, bad):
    data = datasets.load_dataset(str(small_data), "kto")["train"]
    shuffle = datasets.Dataset.from_dict({"row": range(len(data))}).shuffle(seed=42)["row"]
    data = data.select(np.argsort(shuffle))  # so that TRL's own shuffle restores the order
    settings = {"learning_rate": 0.05, "desirable_weight": good, "undesirable_weight": bad}
    theirs = stock(KTOTrainer, KTOConfig, data, tmp_path / "stock", 7, **settings)
    overrides = [f"trainer.{key}={value}" for key, value in settings.items()]
    run("kto", *tiny(small_data, tmp_path / "ours", *SGD, IN_ORDER, start, *overrides, batch_size=7))
    ours = steps_of(tmp_path / "ours")
    assert_same_weights(tmp_path / "ours", tmp_path / "stock", atol=1e-6)
    assert [row["kl"] for row in ours] == pytest.approx([row["kl"] for row in theirs], abs=1e-3)
    if good == bad:
        assert_same_steps(ours, theirs)
    else:
        assert max(row["kl"] for row in ours) > 0.01


@pytest.mark.parametrize("stage", ["sft", "kto"])
def test_the_gradient_does_not_depend_on_how_the_batch_is_split_or_recomputed(small_data, tmp_path, start, stage):
    ways = [["micro_batch_tokens=1"], ["micro_batch_tokens=200", "recompute=all"], ["micro_batch_tokens=9999"]]
    for number, way in enumerate(ways):
        run(
            stage,
            *tiny(small_data, tmp_path / str(number), *SGD, start, *way, "trainer.learning_rate=0.1", batch_size=11),
        )
    for number in "12":
        assert_same_weights(tmp_path / "0", tmp_path / number, atol=1e-6)


def test_kto_on_one_class_matches_a_hand_computation(tmp_path, start):
    trace = write_lines(tmp_path / "task/evolution_trace.jsonl", [entry(n) for n in range(2)])
    run("prepare", f"sources={trace}", f"out={tmp_path / 'data'}")
    run("kto", *tiny(tmp_path / "data", tmp_path / "out", start, batch_size=1, steps=2))
    first, second = steps_of(tmp_path / "out")
    assert (first["loss"], first["kl"], first["reward_imp"]) == (0.5, 0, 0)
    assert second["kl"] > 0
    assert second["loss"] == pytest.approx(1 - 1 / (1 + math.exp(0.1 * second["kl"] - second["reward_imp"])), abs=1e-5)


def test_class_weights_even_out_the_counts():
    assert class_weights([True, False, False, False]) == (2, 2 / 3)
    assert class_weights([True, True]) == (1, 1)


def test_reference_values_are_cached_by_the_weights_and_not_by_their_path(small_data, tmp_path, monkeypatch):
    model, computed, compute = shutil.copytree(tiny_folder(), tmp_path / "model"), [], reference._compute
    monkeypatch.setattr(reference, "_compute", lambda *arguments: computed.append(1) or compute(*arguments))
    for name, times in (("first", 1), ("again", 1), ("new weights", 2)):
        if name == "new weights":
            save_file(
                {key: 2 * value for key, value in load_file(model / "model.safetensors").items()},
                model / "model.safetensors",
            )
        run("kto", *tiny(small_data, tmp_path / name, f"model.path={model}", "seed=41", steps=1))
        assert len(computed) == times
        assert steps_of(tmp_path / name)[0]["loss"] == pytest.approx(0.5, abs=1e-6)


def test_an_interrupted_reference_pass_goes_on_where_it_stopped(small_data, tmp_path, monkeypatch, start):
    log_probs = MicroSteps.log_probs
    scored = []

    def interrupted_once(self, samples, pairs):
        scored.append(list(pairs))
        if len(scored) == 3:
            raise KeyboardInterrupt
        return log_probs(self, samples, pairs)

    monkeypatch.setattr(MicroSteps, "log_probs", interrupted_once)
    command = tiny(small_data, tmp_path, start, "seed=43", "trainer.learning_rate=0.0", steps=2)
    with pytest.raises(KeyboardInterrupt):
        run("kto", *command)
    run("kto", *command)
    assert scored[3] == scored[2] != scored[0]
    assert [row["loss"] for row in steps_of(tmp_path)] == pytest.approx([0.5, 0.5], abs=1e-6)
    assert not list(tmp_path.glob(".reference*"))


def test_two_trainings_in_one_process_are_two_wandb_runs(small_data, tmp_path, monkeypatch):
    import wandb

    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    try:
        for name in "ab":
            run("sft", *tiny(small_data, tmp_path / name, "wandb=true", steps=1))
    finally:
        wandb.teardown()
    assert len({log.name for log in tmp_path.glob("[ab]/wandb/offline-run-*/*.wandb")}) == 2


def before_step(monkeypatch, step, action):
    original = StepTrainer.training_step

    def training_step(self, *arguments):
        if self.state.global_step + 1 == step:
            action(self)
        return original(self, *arguments)

    monkeypatch.setattr(StepTrainer, "training_step", training_step)


@pytest.mark.parametrize(("stage", "peft"), [("sft", "null"), ("kto", "null"), ("sft", "lora")])
def test_resuming_is_exact_and_skips_a_half_written_checkpoint(small_data, tmp_path, monkeypatch, start, stage, peft):
    run(stage, *tiny(small_data, tmp_path / "whole", start, f"peft={peft}", steps=6))
    command = tiny(small_data, tmp_path / "parts", start, f"peft={peft}", "trainer.save_steps=1", steps=6)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        before_step(patch, 5, lambda _: 1 / 0)
        run(stage, *command)
    assert sorted(path.name for path in (tmp_path / "parts").glob("checkpoint-*")) == ["checkpoint-3", "checkpoint-4"]
    for name in ("whole.json", "optimizer.pt"):
        (tmp_path / "parts/checkpoint-4" / name).unlink()
    run(stage, *command)
    assert_same_steps(steps_of(tmp_path / "parts"), steps_of(tmp_path / "whole"))
    assert_same_weights(tmp_path / "parts", tmp_path / "whole", atol=0)
    with pytest.raises(UserError, match="batch_size was 5, now 4"):
        run(stage, *command, "batch_size=4")


def test_a_gradient_that_is_not_finite_stops_training_before_the_update(small_data, tmp_path, monkeypatch):
    trainers = []

    def poison(trainer):
        trainers.append(trainer)
        trainer.model.lm_head.weight.register_hook(lambda gradient: gradient * math.nan)

    before_step(monkeypatch, 3, poison)
    with pytest.raises(UserError, match=r"step 3 is not finite.*checkpoint-2 is intact"):
        run("sft", *tiny(small_data, tmp_path, "trainer.save_steps=2"))
    torch.testing.assert_close(trainers[0].model.state_dict(), weights(tmp_path / "checkpoint-2"), atol=0, rtol=0)
    assert not (tmp_path / "model").exists()


def test_sigterm_saves_first(small_data, tmp_path):
    process = subprocess.Popen([*EFT, "sft", *tiny(small_data, tmp_path, "trainer.save_steps=9999", steps=9999)])
    wait_for((tmp_path / "metrics.jsonl").exists)
    process.terminate()
    assert process.wait(60) == 1
    assert (tmp_path / f"checkpoint-{steps_of(tmp_path)[-1]['step']}" / "whole.json").exists()


def test_a_job_that_cannot_fit_is_refused(small_data, tmp_path, monkeypatch):
    monkeypatch.setattr(hardware, "memory_outside_tensors", lambda: 0)
    with pytest.raises(UserError, match="use more GPUs") as refusal:
        run("sft", *tiny(small_data, tmp_path / "none", "memory_gb=0.001"))
    assert "needs about" in str(refusal.value)


def test_a_step_allocates_no_more_than_its_budget_and_recomputes_only_when_it_must(tmp_path, monkeypatch):
    monkeypatch.setattr(hardware, "memory_outside_tensors", lambda: 0)
    trace = write_lines(tmp_path / "task/evolution_trace.jsonl", [entry(0, llm_response="1" * 3000)])
    run("prepare", f"sources={trace}", f"out={tmp_path / 'data'}")
    peaks, step = [], StepTrainer.training_step

    def measured_step(*arguments):
        losses = []
        peaks.append(peak_bytes(lambda: losses.append(step(*arguments))))
        return losses[0]

    monkeypatch.setattr(StepTrainer, "training_step", measured_step)
    run("sft", *tiny(tmp_path / "data", tmp_path / "free", "recompute=none", steps=1))
    for name, share in {"tight": 0.99, "ample": 1.5}.items():
        run("sft", *tiny(tmp_path / "data", tmp_path / name, f"memory_gb={share * peaks[0] / 2**30}", steps=1))
    free, tight, ample = peaks
    assert tight <= 0.99 * free
    assert ample == free


@pytest.mark.long
def test_a_dry_run_of_the_9b_shape_loads_no_weights_and_fits_eight_h200s(tmp_path, capsys):
    from transformers import Qwen3_5TextConfig

    Qwen3_5TextConfig().save_pretrained(tmp_path / "9b")  # the class's defaults are the 9B model's
    chat.load_tokenizer(tiny_folder()).save_pretrained(tmp_path / "9b")
    trace = write_lines(
        tmp_path / "task/evolution_trace.jsonl", [entry(0, user="1" * 32_600), entry(1, user="1" * 33_000)]
    )
    run("prepare", f"sources={trace}", f"out={tmp_path / 'data'}")
    plan = [f"model.path={tmp_path / '9b'}", f"data={tmp_path / 'data'}", f"out={tmp_path / 'out'}", "dry_run=true"]
    run("sft", *plan, "gpus=8")
    printed = capsys.readouterr().out
    assert "1 kept; dropped: 1 too_long" in printed
    assert 60 < float(re.search(r"about ([\d.]+) GB of 126", printed)[1]) <= 126
    assert "will not fit" not in printed
    assert not (tmp_path / "out").exists()


@pytest.mark.long
def test_validation_loss_and_speed_reach_the_metrics_and_wandb(tmp_path, monkeypatch):
    for task in range(20):
        write_lines(tmp_path / f"logs/task{task}x/evolution_trace.jsonl", [entry(task)])
    run("prepare", f"sources={tmp_path / 'logs'}", f"out={tmp_path / 'data'}")
    monkeypatch.setenv("WANDB_MODE", "offline")
    command = tiny(tmp_path / "data", tmp_path / "out", "wandb=true", "trainer.eval_steps=2", "num_tasks=4", steps=4)
    subprocess.run([*EFT, "sft", *command], check=True)
    rows = lines(tmp_path / "out/metrics.jsonl")
    assert [row["step"] for row in rows if "eval_loss" in row] == [2, 4]
    assert rows[0].keys() >= {"step", "loss", "grad_norm", "tokens_per_second", "memory_gb", "eta_seconds"}
    assert len(read(tmp_path / "out/model/eft.json")["tasks"]) == 4
    (log,) = (tmp_path / "out/wandb").glob("offline-run-*/*.wandb")
    assert all(key in log.read_bytes() for key in (b"train/tokens_per_second", b"eval/loss"))


def test_a_token_budget_sets_the_steps(small_data, tmp_path):
    run("sft", *tiny(small_data, tmp_path, "token_budget=1500", "num_tasks=1", steps=-1))
    tokens = [row["tokens"] for row in steps_of(tmp_path)]
    assert sum(tokens[:-1]) < 1500 <= sum(tokens)


@pytest.mark.parametrize(
    ("override", "advice"),
    [
        ("+trainer.packing=true", "never packed"),
        ("+trainer.speed=9", "no such setting"),
        ("+trainer.shuffle_dataset=false", "train_sampling_strategy"),
        ("+trainer.dataloader_drop_last=true", "no effect"),
        ("+trainer.beta=0.2", "no such setting"),
        ("lora.rank=4", "peft=lora"),
        ("gpus=8", "dry_run"),
        ("trainer.max_steps=few", "few"),
    ],
)
def test_a_trainer_key_that_would_do_nothing_is_refused(small_data, tmp_path, override, advice):
    with pytest.raises(UserError, match=advice):
        run("sft", *tiny(small_data, tmp_path, override))


def test_fp8_is_an_option_that_moves_the_gradient_a_little(small_data, tmp_path):
    for fp8 in ("true", "false"):
        run("sft", *tiny(small_data, tmp_path / fp8, f"fp8={fp8}", steps=1))
    rounded, exact = (steps_of(tmp_path / fp8)[0]["grad_norm"] for fp8 in ("true", "false"))
    assert rounded == pytest.approx(exact, rel=0.1)
    assert rounded != pytest.approx(exact, rel=1e-5)
    assert weights(tmp_path / "true/model").keys() == weights(tmp_path / "false/model").keys()


def test_a_short_run_with_default_settings_learns_from_its_first_step(small_data, tmp_path):
    run("sft", "model=tiny-qwen3.5", f"data={small_data}", f"out={tmp_path}")
    assert [row["learning_rate"] for row in steps_of(tmp_path)] == [1e-5]
