"""Every use of a private attribute of torch, transformers, PEFT or DeepSpeed, in one place.

These libraries are pinned. Methods that we override are marked with `@override` where they stand, and
tests/test_internals.py fails by name if one of those, or of the attributes here, no longer exists.
"""

from typing import Any

import torch


def cpu_has_bf16() -> bool:
    return bool(torch.cpu._is_avx512_bf16_supported())


def set_attention(config: Any, implementation: str) -> None:
    """Choose the attention kernel of a model that is built from its config, and not loaded."""
    config._attn_implementation = implementation


def keep_cache_when_recomputed(layer: Any) -> None:
    """Let a decoder layer be given a cache while it is recomputed, which transformers would otherwise withhold."""
    layer._can_checkpoint_with_cache = True


def use_one_gpu(arguments: Any) -> None:
    """Keep a lone process on a machine with several GPUs from spreading over them with DataParallel."""
    arguments._n_gpu = min(arguments.n_gpu, 1)


def skip_deepspeeds_cpu_extension() -> None:
    """Keep DeepSpeed from compiling a C++ extension for its CPU collectives, which gloo does not need."""
    import deepspeed

    deepspeed.ops.__compatible_ops__ = {}


def lora_factors(layer: Any) -> tuple[Any, Any, float]:
    """A LoRA layer's down and up projections, and the number that their product is multiplied by."""
    return layer.lora_A["default"], layer.lora_B["default"], layer.scaling["default"]
