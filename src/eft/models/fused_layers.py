"""Forward passes for training that use the fused kernels. They take whole samples, with no cache and no padding mask.

Every parameter is still reached through its own module's call, which is where ZeRO-3 gathers it and where LoRA and
FP8 have put themselves. Modules of other kinds are left as they are.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from eft.models import elementwise, hardware, internals
from eft.models.fusion import fused

DeltaRule = Callable[..., tuple[Tensor, Any]]  # as fla's `chunk_gated_delta_rule`


def fuse_layers(decoder: Any, delta_rule: DeltaRule | None = None) -> None:
    """Replace the forward passes of the decoder's modules. By default the delta rule is transformers' choice."""
    from transformers.models.qwen3_5.modeling_qwen3_5 import torch_chunk_gated_delta_rule

    for module in decoder.modules():
        kind = type(module).__name__
        if kind in ("LlamaRMSNorm", "Qwen2RMSNorm", "Qwen3RMSNorm"):
            module.forward = partial(_norm, module)
        elif kind == "Qwen3_5RMSNorm":
            module.forward = partial(_zero_centred_norm, module)
        elif kind == "Qwen3_5RMSNormGated":
            module.forward = partial(_gated_norm, module)
        elif kind in ("LlamaMLP", "Qwen2MLP", "Qwen3MLP", "Qwen3_5MLP") and decoder.config.hidden_act == "silu":
            module.forward = partial(_mlp, module)
        elif kind == "Qwen3_5Attention":
            module.forward = partial(_attention, module)
        elif kind == "Qwen3_5GatedDeltaNet" and decoder.config.hidden_act == "silu":
            module.conv1d.forward = partial(_convolution, module.conv1d, module.num_k_heads, module.head_k_dim)
            module.forward = partial(_delta_net, module, delta_rule or torch_chunk_gated_delta_rule)
    decoder.layers[0].register_forward_pre_hook(_in_the_precision_of_products)


def _in_the_precision_of_products(layer: Any, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """Under autocast, make the residual stream bf16, as it is under ZeRO-3. Else each product casts and keeps it."""
    hidden, *others = inputs
    device = hardware.device().type
    if not torch.is_autocast_enabled(device):
        return inputs
    return (hidden.to(torch.get_autocast_dtype(device)), *others)


def _norm(module: Any, x: Tensor) -> Tensor:
    (result,) = fused(elementwise.rms_norm, x.flatten(0, 1), weight=module.weight, epsilon=module.variance_epsilon)
    return result.view(x.shape)


def _zero_centred_norm(module: Any, x: Tensor, rotation: tuple[Tensor, Tensor] | None = None) -> Tensor:
    weight = 1 + module.weight.float()
    if rotation is None:
        (result,) = fused(elementwise.rms_norm, x.flatten(0, 1), weight=weight, epsilon=module.eps)
    else:
        cos, sin = (each.expand(len(x), -1, -1).flatten(0, 1) for each in rotation)
        rotate = partial(fused, elementwise.normalised_rotation, cos=cos, sin=sin, epsilon=module.eps)
        (result,) = rotate(x.flatten(0, 1), weight=weight)
    return result.view(x.shape)


def _gated_norm(module: Any, x: Tensor, gate: Tensor) -> Tensor:
    norm = partial(fused, elementwise.gated_rms_norm, weight=module.weight, epsilon=module.variance_epsilon)
    (result,) = norm(x.flatten(0, 2), gate.flatten(0, 2))
    return result.view(x.shape)


def _mlp(module: Any, x: Tensor) -> Tensor:
    (product,) = fused(elementwise.swiglu, module.gate_proj(x).flatten(0, -2), module.up_proj(x).flatten(0, -2))
    result: Tensor = module.down_proj(product.view(*x.shape[:-1], -1))
    return result


def _attention(
    module: Any, hidden_states: Tensor, position_embeddings: tuple[Tensor, Tensor], attention_mask: Any, **_: Any
) -> tuple[Tensor, None]:
    x = hidden_states
    size = module.head_dim
    query, gate = module.q_proj(x).unflatten(2, (-1, 2 * size)).chunk(2, dim=-1)
    query = module.q_norm(query, position_embeddings)
    key = module.k_norm(module.k_proj(x).unflatten(2, (-1, size)), position_embeddings)
    value = module.v_proj(x).unflatten(2, (-1, size))
    attend = ALL_ATTENTION_FUNCTIONS[internals.attention_of(module.config)]
    by_head = [each.transpose(1, 2) for each in (query, key, value)]
    dropout = module.attention_dropout if module.training else 0.0
    attended, _weights = attend(module, *by_head, attention_mask, dropout=dropout, scaling=module.scaling)
    (gated,) = fused(elementwise.sigmoid_gate, attended.flatten(0, 1), gate.flatten(0, 1))
    return module.o_proj(gated.view(*x.shape[:2], -1)), None


def _convolution(module: Any, key_heads: int, key_size: int, x: Tensor) -> tuple[Tensor, ...]:
    samples, length, _ = x.shape
    position = torch.arange(length, device=x.device).repeat(samples)
    taps = module.weight[:, 0].T.contiguous()
    heads = {"key_heads": key_heads, "key_size": key_size}
    results = fused(elementwise.delta_net_inputs, x.flatten(0, 1), weight=taps, position=position, **heads)
    return tuple(each.unflatten(0, (samples, length)) for each in results)


def _delta_net(module: Any, delta_rule: DeltaRule, hidden_states: Tensor, **_: Any) -> Tensor:
    x = hidden_states
    by_head = (module.num_v_heads, module.head_v_dim)
    query, key, value = module.conv1d(module.in_proj_qkv(x))
    gate = module.in_proj_z(x).unflatten(2, by_head)
    beta = module.in_proj_b(x).sigmoid()
    decay = -module.A_log.float().exp() * functional.softplus(module.in_proj_a(x).float() + module.dt_bias)
    mixed, _state = delta_rule(query, key, value.unflatten(2, by_head), g=decay, beta=beta)
    result: Tensor = module.out_proj(module.norm(mixed, gate).flatten(2))
    return result
