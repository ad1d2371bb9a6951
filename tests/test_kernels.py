"""The fused layers, on the CPU: uncompiled against transformers' own, and compiled once."""

import copy
import json
import os
import subprocess
import sys
from contextlib import nullcontext
from functools import partial

import pytest
import torch
from transformers import AutoModelForCausalLM, LlamaConfig, Qwen3Config

from eft.models import attention, kernels
from eft.models.activations import measure_activations
from eft.models.cpu_attention import blocked_attention
from eft.models.fused_layers import fuse_layers
from eft.models.fusion import recomputing_elementwise
from eft.models.loading import recompute_first, score_replies_only
from eft.models.memory import Recomputation, plan_memory
from eft.models.placement import Placement
from eft.models.shapes import known_architectures, qwen3_5
from eft.training.forecast import describe_kernels
from tests.helpers import ROOT, run, two_ranks
from tests.training_helpers import SGD, assert_same_steps, assert_same_weights, peak_bytes, steps_of, tiny

FLA = ROOT / ".venv" / "fla"  # kept apart, since every process that finds it would import it
SMALL = {"vocab_size": 50, "num_hidden_layers": 2, "hidden_size": 32, "intermediate_size": 48, "head_dim": 16}
SMALL |= {"num_attention_heads": 4, "num_key_value_heads": 2}
HEADS = {"head_dim": 32, "linear_key_head_dim": 16, "linear_value_head_dim": 8}
ROTATION = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 1, 1]}
ARCHITECTURES = {
    "qwen3.5": qwen3_5(4, 32, 96, (4, 2), (2, 4), vocab_size=50, rope_parameters=ROTATION, **HEADS),
    "qwen3": Qwen3Config(**SMALL),
    "llama": LlamaConfig(**SMALL),
}


@pytest.fixture
def uncompiled():
    with torch.compiler.set_stance("force_eager"):
        yield


def random_model(config):
    """No weight is near its starting 0 or 1, where a missing factor would not show."""
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(copy.deepcopy(config))
    for parameter in model.parameters():
        parameter.data.normal_(std=0.3)
    return model


@pytest.mark.parametrize("recomputation", [Recomputation(), Recomputation(0, True), Recomputation(1, True)], ids=str)
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_fused_layers_give_the_scores_and_gradients_of_transformers_own(uncompiled, name, recomputation):
    stock, ours = random_model(ARCHITECTURES[name]), random_model(ARCHITECTURES[name])
    ids = torch.randint(50, (3, 70))
    in_reply = (torch.arange(70) >= torch.tensor([[1], [30], [60]])) & (
        torch.arange(70) < torch.tensor([[9], [70], [66]])
    )
    by_token = stock(ids).logits.log_softmax(-1)[:, :-1].gather(2, ids[:, 1:, None])[..., 0]
    expected = (by_token * in_reply[:, 1:]).sum(1)
    expected.sum().backward()

    fuse_layers(ours.model)
    score_replies_only(ours)
    ours.activation_checkpointing_enable()
    recompute_first(ours, recomputation.layers)
    scores = ours(ids, in_reply, recomputation.elementwise).sum(1)
    scores.sum().backward()
    torch.testing.assert_close(scores, expected, atol=1e-4, rtol=1e-5)
    for (key, mine), theirs in zip(ours.named_parameters(), stock.parameters(), strict=True):
        assert (mine.grad - theirs.grad).norm() <= 1e-4 * theirs.grad.norm(), key


@pytest.mark.long
def test_recomputing_elementwise_work_frees_what_the_plan_expects(uncompiled):
    config = copy.deepcopy(ARCHITECTURES["llama"])
    config.update({"num_hidden_layers": 16, "intermediate_size": 128})
    model = random_model(config)
    fuse_layers(model.model)
    ids = torch.randint(50, (1, 500))

    def peak(context):
        with context:
            return peak_bytes(lambda: model.model(ids, use_cache=False))

    kept = measure_activations(config, Placement("cpu", 1, False, None, 500, fused=True))
    expected = 500 * sum(layer.everything - layer.inputs for layer in kept)
    assert expected == 500 * 16 * 4 * (32 + 32 + 128)  # two norms' outputs and the activation's, in fp32
    assert peak(nullcontext()) - peak(recomputing_elementwise()) == pytest.approx(expected, rel=0.1)


@pytest.mark.long
def test_the_plan_for_gpus_recomputes_elementwise_work_before_any_layer():
    on_eight = Placement("cuda", 8, True, None, 4096, sharded=True, fused=True)
    plan = plan_memory(known_architectures()["Qwen/Qwen3.5-9B"], on_eight, 126 * 2**30, 140 * 2**30)
    assert (round(plan.parameters / 1e7), plan.keep_gathered) == (895, True)
    assert plan.recomputation(8_000) == Recomputation(0, False)
    assert plan.recomputation(16_000) == Recomputation(0, True)
    assert 0 < plan.recomputation(32_768).layers < 16


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.long
def test_fused_and_sharded_training_gives_the_weights_of_plain_training(small_data, tmp_path, monkeypatch, compiled):
    if not compiled:
        monkeypatch.setenv("TORCH_COMPILE_DISABLE", "1")
    settings = [*SGD, "trainer.learning_rate=0.1"]
    run("sft", *tiny(small_data, tmp_path / "plain", *settings))
    two_ranks(
        "tests/observed_stage.py", "as-9b", "sft", *tiny(small_data, tmp_path / "fused", *settings, "compile=true")
    )
    assert_same_steps(steps_of(tmp_path / "fused"), steps_of(tmp_path / "plain"))
    assert_same_weights(tmp_path / "fused", tmp_path / "plain")


@pytest.mark.parametrize(("queries", "keys"), [(300, 300), (128, 128), (5, 5), (140, 200)])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.015)])
def test_blocked_attention_gives_pytorchs_outputs_and_gradients(queries, keys, dtype, tolerance):
    torch.manual_seed(0)
    inputs = [torch.randn(2, heads, length, 16) for heads, length in [(6, queries), (2, keys), (2, keys)]]
    direction = torch.randn(2, 6, queries, 16)
    visible = torch.ones(2, 1, queries, keys, dtype=torch.bool).tril(keys - queries)
    if queries != keys:
        visible[0, ..., :7] = False  # padding on the left

    def with_gradients(attend, dtype):
        tensors = [each.to(dtype, copy=True).requires_grad_() for each in inputs]
        output = attend(*tensors)
        return [output, *torch.autograd.grad(output, tensors, direction.to(dtype))]

    pytorchs = partial(torch.nn.functional.scaled_dot_product_attention, attn_mask=visible, scale=0.3, enable_gqa=True)
    ours = partial(blocked_attention, visible=None if queries == keys else visible, scale=0.3)
    for found, expected in zip(with_gradients(ours, dtype), with_gradients(pytorchs, torch.float32), strict=True):
        assert (found - expected).norm() < tolerance * expected.norm()


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_blocked_attention_changes_no_result_in_a_padded_batch(name):
    model = random_model(ARCHITECTURES[name])
    ids = torch.randint(50, (2, 37))
    real = torch.arange(37) >= torch.tensor([[0], [9]])
    expected = model(ids, attention_mask=real).logits
    model.set_attn_implementation(attention.BLOCKED)
    torch.testing.assert_close(model(ids, attention_mask=real).logits[real], expected[real], atol=1e-4, rtol=0)


def test_padding_for_cudnn_changes_no_result(monkeypatch):
    monkeypatch.setattr(attention, "_LENGTH_STEP", 16)
    model = random_model(ARCHITECTURES["qwen3"])
    ids = torch.randint(50, (2, 37))
    expected = model(ids).logits
    model.set_attn_implementation(attention.CUDNN)
    torch.testing.assert_close(model(ids).logits, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("generation", "installed", "best"),
    [
        (9, [], "cudnn"),
        (9, ["flash_attn.cute", "flash-attn-4"], "flash_attention_4"),
        (9, ["flash_attn.cute", "flash_attn_2_cuda"], "cudnn"),
        (9, ["flash_attn_interface"], "flash_attention_3"),
        (8, ["flash_attn_interface", "flash_attn.cute", "flash_attn_2_cuda"], "flash_attention_2"),
        (8, [], "sdpa"),
    ],
)
def test_the_best_attention_that_loads_is_chosen_and_named(monkeypatch, generation, installed, best):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (generation, 0))
    for module in (attention, kernels):
        monkeypatch.setattr(module, "loads", installed.__contains__)
    monkeypatch.setattr(attention, "is_flash_attn_4_available", lambda: "flash-attn-4" in installed)
    assert attention.best_attention(bf16=False) == "sdpa"
    described = describe_kernels(bf16=True, fused=True, has_delta_net=True)
    assert f"attention by {best};" in described
    assert 'MISSING, so training is much slower. Install it with: pip install ".[kernels]"' in described


@pytest.mark.parametrize(
    ("generation", "triton", "refused"), [(9, "3.6.0", True), (9, "3.7.1", False), (8, "3.6.0", False)]
)
def test_a_triton_that_gets_the_delta_rule_wrong_is_named(monkeypatch, generation, triton, refused):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (generation, 0))
    monkeypatch.setattr(kernels, "loads", lambda module: module.startswith("fla"))
    monkeypatch.setattr(kernels, "version", lambda _: triton)
    assert ("triton==3.7.1" in (kernels.delta_rule_fault() or "")) == refused


@pytest.mark.skipif(not FLA.is_dir(), reason="`make test-long` puts fla there")
@pytest.mark.long
def test_the_real_triton_kernels_give_pytorchs_gradients_under_the_interpreter():
    variables = os.environ | {"PYTHONPATH": str(FLA)}
    command = [sys.executable, ROOT / "tests/interpreted_kernels.py"]
    done = subprocess.run(command, capture_output=True, text=True, env=variables, timeout=600)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout.splitlines()[-1])
    findings = {each["check"]: each for each in result["findings"]}
    for name in ("delta net", "output head"):
        assert findings[name]["state"] == "ok", findings[name]
        assert 0 < findings[name]["figures"]["backward_error"] < 1e-3
    assert {"_forward_kernel", "_backward_kernel", "chunk_fwd_kernel_o"} < set(result["launched"])
    assert any("bwd" in name for name in result["launched"])
