"""Every use of a private attribute of torch, transformers, PEFT or DeepSpeed, in one place.

These libraries are pinned. Methods that we override are marked with `@override` where they stand, and
tests/test_internals.py fails by name if one of those, or of the attributes here, no longer exists.
"""

import os
from typing import Any

import torch


def cpu_has_bf16() -> bool:
    return bool(torch.cpu._is_avx512_bf16_supported())


def set_attention(config: Any, implementation: str) -> None:
    """Choose the attention kernel of a model that is built from its config, and not loaded."""
    config._attn_implementation = implementation


def attention_of(config: Any) -> str:
    return str(config._attn_implementation)


def viewed_tensor(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor that `tensor` is a view of, or itself."""
    return tensor if tensor._base is None else tensor._base


def allow_any_length(tensor: torch.Tensor) -> None:
    """Have torch.compile make one kernel for every size of this tensor's first dimension."""
    torch._dynamo.maybe_mark_dynamic(tensor, 0)


def many_compilations() -> Any:
    """A context in which one function may be compiled for many kinds of arguments, and not only for eight."""
    return torch._dynamo.config.patch(recompile_limit=torch._dynamo.config.accumulated_recompile_limit)


def let_gpu_segments_grow() -> None:
    """Keep activations of ever-changing sizes from leaving gaps in the GPU's memory, unless the user has settings."""
    if torch.cuda.is_available() and not {"PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"} & os.environ.keys():
        torch._C._accelerator_setAllocatorSettings("expandable_segments:True")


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


def attention_and_weight(queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor) -> Any:
    """On a CPU, attention to all the keys, and the logarithm of its softmax's denominator."""
    return torch.ops.aten._scaled_dot_product_flash_attention_for_cpu(queries, keys, values)


def softmax_gradient(of_output: torch.Tensor, output: torch.Tensor) -> torch.Tensor:
    """The gradient of a softmax's input, along the last dimension, in one pass that sums in fp32."""
    return torch._softmax_backward_data(of_output, output, -1, output.dtype)
