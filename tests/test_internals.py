"""What we rely on in other libraries that is not their public interface. A new release fails here, by name."""

import importlib.util
import re
import tomllib
from pathlib import Path

import pytest

from eft.rl import prefix
from eft.training.trainer import StepTrainer
from tests.helpers import ROOT

OVERRIDES = [
    (kind, name)
    for kind in (StepTrainer, prefix._Attention, prefix._DeltaNet)
    for name, method in vars(kind).items()
    if getattr(method, "__override__", False)
]
# A module, and a name that its source must still use.
REACHED_INTO = [
    ("torch.cpu", "_is_avx512_bf16_supported"),
    ("torch.cuda.memory", "_accelerator_setAllocatorSettings"),
    ("torch._dynamo", "maybe_mark_dynamic"),
    ("torch._dynamo.config", "accumulated_recompile_limit"),
    ("transformers.models.qwen3_5.modeling_qwen3_5", "torch_chunk_gated_delta_rule"),
    ("transformers.configuration_utils", "_attn_implementation"),
    ("transformers.modeling_layers", "_can_checkpoint_with_cache"),
    ("transformers.modeling_layers", "gradient_checkpointing"),
    ("transformers.training_args", "_n_gpu"),
    ("trl.kernels.chunked_logprob", "ChunkedLogProbFunction"),
    ("trl.kernels.chunked_logprob", "TOKEN_CHUNK_SIZE"),
    ("deepspeed.comm.torch", "__compatible_ops__"),
    ("peft.tuners.lora.layer", "lora_A"),
    ("peft.tuners.lora.layer", "scaling"),
    ("peft.tuners.lora.layer", "reset_lora_parameters"),
    ("openevolve.database", "self.islands"),
    ("openevolve.database", "self.archive"),
    ("openevolve.database", "artifacts_json"),
]


@pytest.mark.parametrize(("kind", "name"), OVERRIDES, ids=[f"{kind.__name__}.{name}" for kind, name in OVERRIDES])
def test_an_overridden_method_still_exists_upstream(kind, name):
    assert hasattr(kind.__base__, name), f"{kind.__base__.__name__} no longer has {name}"


def test_every_override_is_marked():
    for kind in {kind for kind, _ in OVERRIDES}:
        shared = {name for name, value in vars(kind).items() if callable(value) and hasattr(kind.__base__, name)}
        assert shared - {"__init__", "__annotate_func__"} == {name for each, name in OVERRIDES if each is kind}


@pytest.mark.parametrize(("module", "name"), REACHED_INTO)
def test_a_private_name_is_still_used_upstream_and_its_library_is_pinned(module, name):
    assert re.search(rf"\b{name}\b", Path(importlib.util.find_spec(module).origin).read_text())
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert any(re.match(rf"{module.partition('.')[0]}(==|>=.*,<)", each) for each in dependencies)
