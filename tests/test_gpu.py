"""Every stage that uses a GPU, on a real one, each in a process of its own."""

import json
import os
import random
import subprocess

import pytest
import torch
from transformers import Qwen3_5ForCausalLM

from eft.models.chat import load_tokenizer
from eft.models.shapes import qwen3_5
from eft.models.weights import tiny_folder
from tests.helpers import EFT, entry, lines, read, write_lines
from tests.training_helpers import SGD, steps_of, tiny, weights

pytestmark = pytest.mark.gpu

ON_THE_CPU = {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "4"}
SHARDED = {"ACCELERATE_USE_DEEPSPEED": "true"}


def stage(*arguments, env=None):
    """The first run on a machine compiles and tunes the kernels, which takes minutes."""
    command = [*EFT, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=900, env=os.environ | (env or {}))
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """A narrow Qwen3.5 with the heads of the 2B model, and so with its kernels."""
    folder = tmp_path_factory.mktemp("narrow")
    tokenizer = load_tokenizer(tiny_folder())
    config = qwen3_5(4, 256, 512, (8, 2), (16, 16), vocab_size=len(tokenizer), tie_word_embeddings=True)
    torch.manual_seed(0)
    Qwen3_5ForCausalLM(config).bfloat16().save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Samples that are long enough for cuDNN, and short ones that share a padded micro-batch."""
    folder = tmp_path_factory.mktemp("mixed")
    stream = random.Random(0)
    digits = ["".join(stream.choices("0123456789", k=size)) for size in (2500, 1300, 1100, 210, 200, 190)]
    rows = [entry(number, 1.0 - 2 * (number % 2), user=text) for number, text in enumerate(digits)]
    write_lines(folder / "task/evolution_trace.jsonl", rows)
    stage("prepare", f"sources={folder / 'task'}", "sft_labels=[imp,reg]", f"out={folder / 'data'}")
    return folder / "data"


def train(kind, model, data, out, *settings, env=None, steps=1):
    common = [f"model.path={model}", "model.bf16=null", *SGD, "trainer.learning_rate=1"]
    printed = stage(kind, *tiny(data, out, *common, *settings, steps=steps, batch_size=6), env=env)
    return printed, steps_of(out)


def update(model, out):
    before, after = weights(model), weights(out / "model")
    return torch.cat([(after[name].float() - before[name].float()).flatten() for name in sorted(before)])


@pytest.mark.parametrize(
    ("settings", "env"),
    [([], {}), (["recompute=all"], {}), (["compile=false"], {}), ([], SHARDED)],
    ids=["default", "recomputed", "not fused", "ZeRO-3"],
)
def test_a_step_in_bf16_is_the_cpus_step_in_fp32(model, data, tmp_path, settings, env):
    printed, (ours,) = train("sft", model, data, tmp_path / "gpu", *settings, env=env)
    _, (exact,) = train("sft", model, data, tmp_path / "cpu", "trainer.bf16=false", env=ON_THE_CPU)
    assert "the delta rule by fla" in printed
    assert ours["loss"] == pytest.approx(exact["loss"], rel=2e-3)
    expected = update(model, tmp_path / "cpu")
    assert (update(model, tmp_path / "gpu") - expected).norm() < 0.05 * expected.norm()


@pytest.mark.parametrize(
    ("settings", "env"), [([], {}), ([], SHARDED), (["peft=lora"], {})], ids=["plain", "ZeRO-3", "LoRA"]
)
def test_kto_starts_at_one_half_and_learns(model, data, tmp_path, settings, env):
    _, (first, second) = train("kto", model, data, tmp_path, "trainer.learning_rate=0.003", *settings, env=env, steps=2)
    assert (first["loss"], first["kl"]) == (pytest.approx(0.5, abs=1e-6), 0)
    assert second["reward_imp"] > second["reward_reg"]


def test_a_trained_model_exports_and_searches_in_this_process(data, tmp_path):
    stage("sft", *tiny(data, tmp_path / "sft", steps=2))
    stage("export", f"checkpoint={tmp_path / 'sft/model'}", f"out={tmp_path / 'finch'}")
    search = ["tasks=circle_packing_26", "search=short", "seeds=1", "iterations=2", "max_new_tokens=8", "serve=local"]
    stage("eval", f"model.path={tmp_path / 'finch'}", *search, f"out={tmp_path / 'eval'}")
    rows = lines(tmp_path / "eval/circle_packing_26/seed-0/transitions.jsonl")
    assert [row["reply"]["completion_tokens"] for row in rows] == [8, 8]


def test_test_time_rl_scores_its_rollouts_as_it_drew_them(model, tmp_path):
    script = f"""
import torch
from eft.cli.compose import load_config
from eft.config import TestTimeRL
from eft.models.generation import Generator, Prompt
from eft.rl.learner import Group, Learner
import asyncio, json, pathlib

config = load_config("ttrl", TestTimeRL, ["task=circle_packing_26", "model=qwen3.5-2b", "out=unused"])
learner = Learner(pathlib.Path({str(model)!r}), config)
learner.start(0, None)
prompt = Prompt(tuple(range(100, 1300)), 40, False)

async def draw():
    generator = Generator(learner.model, [], config.temperature, 1.0, 4)
    return [completion async for _, completion in generator.complete([prompt] * 4, range(4))]

print(json.dumps(learner.update([Group(prompt, asyncio.run(draw()), [1.0, -1.0, 0.5, -0.5])])))
"""
    done = subprocess.run([EFT[0], "-c", script], capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr
    metrics = json.loads(done.stdout.splitlines()[-1])
    assert metrics["log_prob_gap"] < 0.02
    assert metrics["grad_norm"] > 0


def test_the_doctor_passes_the_2b_model_and_its_plan_holds(tmp_path):
    stage("doctor", "model=qwen3.5-2b", "trainer.save_steps=9999", f"out={tmp_path}")
    figures = {each["check"]: each["figures"] for each in read(tmp_path / "doctor.json")["findings"]}
    assert 1 <= figures["memory"]["planned_gb"] / figures["memory"]["measured_gb"] <= 1.15
