"""Which kernel computes attention."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask
from transformers.utils import is_flash_attn_4_available

from eft.models import internals
from eft.models.cpu_attention import blocked_attention
from eft.models.kernels import HOPPER, loads

CUDNN = "cudnn"
BLOCKED = "blocked"
_LENGTH_STEP = 1024  # tokens; cuDNN builds a graph for each length that it meets


def best_attention(bf16: bool) -> str:
    """transformers' name for the fastest attention that runs here. PyTorch's `sdpa` has FlashAttention 2 built in."""
    if not bf16:
        return "sdpa"
    if not torch.cuda.is_available():
        return BLOCKED if internals.cpu_has_bf16() else "sdpa"
    generation = torch.cuda.get_device_capability()[0]
    is_usable = {
        # flash-attn 2 has a module of that name too, so transformers is asked which package it came from.
        "flash_attention_4": generation == HOPPER and is_flash_attn_4_available() and loads("flash_attn.cute"),
        "flash_attention_3": generation == HOPPER and loads("flash_attn_interface"),
        CUDNN: generation >= HOPPER,
        "flash_attention_2": loads("flash_attn_2_cuda"),
        "sdpa": True,
    }
    return next(name for name in is_usable if is_usable[name])


def _cudnn_attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **options: Any
) -> tuple[Tensor, None]:
    """cuDNN's kernel for long, whole samples, at a few lengths only. Anything else takes PyTorch's other kernels.

    The samples are padded on the right, which causal attention cannot see.
    """
    length = query.shape[2]
    if attention_mask is not None or length != key.shape[2] or length < _LENGTH_STEP:
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)  # type: ignore[no-any-return]
    padding = (0, 0, 0, 0, 0, -length % _LENGTH_STEP)
    padded = [functional.pad(each.transpose(1, 2), padding).transpose(1, 2) for each in (query, key, value)]
    with sdpa_kernel([SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION], set_priority=True):
        attended, _ = sdpa_attention_forward(module, *padded, None, **options)
    return attended[:, :length], None


def _cpu_attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **options: Any
) -> tuple[Tensor, None]:
    """Our blocked products, apart from the steps of generation and attention with dropout, which take PyTorch's."""
    if query.shape[2] == 1 or options.get("dropout"):
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)  # type: ignore[no-any-return]
    scale = options.get("scaling") or query.shape[-1] ** -0.5
    return blocked_attention(query, key, value, attention_mask, scale).transpose(1, 2).contiguous(), None


AttentionInterface.register(BLOCKED, _cpu_attention)
AttentionMaskInterface.register(BLOCKED, sdpa_mask)
AttentionInterface.register(CUDNN, _cudnn_attention)
AttentionMaskInterface.register(CUDNN, sdpa_mask)
