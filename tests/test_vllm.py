"""Against a real vLLM, wherever `vllm` is on the PATH."""

import os
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from eft.models import tiny
from eft.runs import read_json, write_json
from tests.helpers import lines, run
from tests.training_helpers import digit_guesser

pytestmark = pytest.mark.skipif(not shutil.which("vllm"), reason="vLLM is not installed")


@pytest.fixture(scope="module", autouse=True)
def gpus_for_the_server():
    """The server gets the GPUs, if there are any. It takes an empty list of them for a sign that some will come."""
    torch.cuda.is_available()  # this process reads the list once, so now
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("CUDA_VISIBLE_DEVICES")
        if gpus := os.environ["EFT_TEST_GPUS"]:
            patch.setenv("CUDA_VISIBLE_DEVICES", gpus)
        yield


@pytest.fixture(scope="module")
def guesser(tmp_path_factory):
    """vLLM's kernels need heads of 64 and weights in bf16, which the built-in miniature does not have."""
    base = tmp_path_factory.mktemp("base")
    tiny.build(base, linear_key_head_dim=64, linear_value_head_dim=64, max_position_embeddings=4096)
    weights = {name: tensor.to(torch.bfloat16) for name, tensor in load_file(base / "model.safetensors").items()}
    save_file(weights, base / "model.safetensors", {"format": "pt"})
    config = read_json(base / "config.json")
    write_json(base / "config.json", config | {"dtype": "bfloat16"})
    return digit_guesser(tmp_path_factory.mktemp("guesser"), f"model.path={base}")


@pytest.fixture(scope="module")
def learnt(guesser, tmp_path_factory):
    out = tmp_path_factory.mktemp("learnt")
    run("ttrl", *guesser, "steps=6", "serve=vllm", "vllm_memory=0.1", "model.max_length=2048", f"out={out}")
    return out / "digit/seed-0"


def test_test_time_rl_updates_an_adapter_that_vllm_follows(learnt):
    steps = lines(learnt / "metrics.jsonl")
    updates = [step for step in steps if step.get("grad_norm")]
    assert len(updates) >= 3
    # The server's tokens stay much closer to the trainer's adapter than that moves from the base.
    assert max(step["log_prob_gap"] for step in updates) < 0.5 * max(abs(step["kl"]) for step in updates)
    assert max(step["mean_reward"] for step in steps[-3:]) > steps[0]["mean_reward"]


def test_an_adapter_is_evaluated_by_vllm_as_in_this_process(guesser, learnt, tmp_path):
    task = guesser[0].replace("task=", "tasks=")
    search = [task, *guesser[2:5], "seeds=1", "iterations=2", "temperature=0", "max_new_tokens=16"]
    replies = {}
    for serve in ("vllm", "local"):
        run("eval", *search, f"model.path={learnt / 'adapter'}", f"serve={serve}", f"out={tmp_path / serve}")
        replies[serve] = [row["child_code"] for row in lines(tmp_path / serve / "digit/seed-0/transitions.jsonl")]
    assert replies["vllm"] == replies["local"]
    assert all(code.startswith("run = lambda: ") for code in replies["vllm"])
    assert (tmp_path / "vllm/.vllm.log").exists()
    assert not (tmp_path / "vllm/.merged").exists()
