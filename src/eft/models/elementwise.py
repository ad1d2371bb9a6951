"""The work between a layer's matrix products, in plain PyTorch. `fusion.fused` turns each function into one kernel.

The first dimension of every activation is the token. Each function computes in fp32 and rounds once, at the end.
"""

import torch
from torch import Tensor
from torch.nn import functional

_L2_EPSILON = 1e-6  # that of transformers and of fla


def rms_norm(x: Tensor, weight: Tensor, *, epsilon: float) -> tuple[Tensor]:
    return (_normalised(x, weight, epsilon).to(x.dtype),)


def swiglu(gate: Tensor, up: Tensor) -> tuple[Tensor]:
    return ((functional.silu(gate.float()) * up.float()).to(up.dtype),)


def sigmoid_gate(x: Tensor, gate: Tensor) -> tuple[Tensor]:
    return ((x.float() * gate.float().sigmoid()).to(x.dtype),)


def gated_rms_norm(x: Tensor, gate: Tensor, weight: Tensor, *, epsilon: float) -> tuple[Tensor]:
    return ((_normalised(x, weight, epsilon) * functional.silu(gate.float())).to(x.dtype),)


def normalised_rotation(x: Tensor, weight: Tensor, *, cos: Tensor, sin: Tensor, epsilon: float) -> tuple[Tensor]:
    """Attention's queries or keys, as tokens × heads × size: a norm, then a rotation of each head's first features."""
    half = cos.shape[-1] // 2
    first, second, still = _normalised(x, weight, epsilon).split([half, half, x.shape[-1] - 2 * half], dim=-1)
    cos = cos[:, None, :half].float()  # its two halves are equal
    sin = sin[:, None, :half].float()
    return (torch.cat([first * cos - second * sin, second * cos + first * sin, still], dim=-1).to(x.dtype),)


def delta_net_inputs(
    x: Tensor, weight: Tensor, *, position: Tensor, key_heads: int, key_size: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The delta rule's queries, keys and values: a causal convolution, SiLU, and unit length for the first two.

    `weight` is taps × channels. `position` is each token's place in its sample, so that no tap reaches the one before.
    """
    key_width = key_heads * key_size
    widths = [key_width, key_width, x.shape[1] - 2 * key_width]
    query, key, value = (
        functional.silu(_convolved(part, taps, position))
        for part, taps in zip(x.split(widths, dim=1), weight.split(widths, dim=1), strict=True)
    )
    query = _unit_length(query.unflatten(1, (key_heads, key_size)))
    key = _unit_length(key.unflatten(1, (key_heads, key_size)))
    return query.to(x.dtype), key.to(x.dtype), value.to(x.dtype)


def _normalised(x: Tensor, weight: Tensor, epsilon: float) -> Tensor:
    x = x.float()
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + epsilon) * weight


def _unit_length(x: Tensor) -> Tensor:
    return x * torch.rsqrt(x.square().sum(-1, keepdim=True) + _L2_EPSILON)


def _convolved(x: Tensor, taps: Tensor, position: Tensor) -> Tensor:
    x = x.float()
    total = x * taps[-1]
    for back in range(1, len(taps)):
        earlier = functional.pad(x, (0, 0, back, 0))[:-back]
        total = total + torch.where(position[:, None] >= back, earlier, 0) * taps[-1 - back]
    return total
