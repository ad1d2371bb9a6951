"""What each layer keeps for the backward pass, measured on one real layer of each type with the kernels in use."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from eft.models import hardware, internals
from eft.models.attention import best_attention
from eft.models.fused_layers import fuse_layers
from eft.models.fusion import can_be_recomputed
from eft.models.placement import Placement, build_on_meta, layer_types, one_layer_of_each_type

# GPU kernels are tuned on the first length that they meet, and keep that tuning, so there it must be a long one.
PROBE_TOKENS = {"cuda": (8192, 4096), "cpu": (192, 64)}
_DELTA_RULE_CHUNK = 64  # tokens


@dataclass(frozen=True)
class KeptByLayer:
    """Bytes per token."""

    everything: float
    inputs: float  # without the outputs of the fused kernels


def measure_activations(config: Any, placement: Placement) -> tuple[KeptByLayer, ...]:
    """What each of the model's layers keeps."""
    types = layer_types(config)
    probe = one_layer_of_each_type(config)
    internals.set_attention(probe, best_attention(placement.bf16))
    model = build_on_meta(probe, placement).to_empty(device=hardware.device())
    for tensor in (*model.parameters(), *model.buffers()):
        tensor.data.zero_()
    elsewhere = placement.device != hardware.device().type
    if placement.fused:
        fuse_layers(model.get_decoder(), delta_rule_keeping_what_fla_does if elsewhere else None)
    longer, shorter = PROBE_TOKENS[hardware.device().type]
    with torch.compiler.set_stance("force_eager" if elsewhere else "default"):
        # The difference leaves out the weights.
        slopes = (_saved_bytes(model, longer, placement) - _saved_bytes(model, shorter, placement)) / (longer - shorter)
    return tuple(KeptByLayer(*slopes[probe.layer_types.index(kind)].tolist()) for kind in types)


def _saved_bytes(model: Any, tokens: int, placement: Placement) -> Any:
    """What autograd saves in each layer of `model`: a row of everything, and of that which cannot be recomputed."""
    saved: dict[int, tuple[int, int]] = {}  # by address
    totals = [np.zeros(2)]

    def note(tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        saved[storage.data_ptr()] = (storage.nbytes(), 0 if can_be_recomputed(tensor) else storage.nbytes())
        return tensor.detach()

    layers = model.get_decoder().layers
    hooks = [layer.register_forward_hook(lambda *_: totals.append(np.sum([*saved.values()], 0))) for layer in layers]
    device = hardware.device()
    inputs = torch.zeros(1, tokens, model.config.hidden_size, dtype=placement.dtype, device=device, requires_grad=True)
    autocast = torch.autocast(device.type, torch.bfloat16, enabled=placement.autocast)
    with autocast, torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        model.get_decoder()(inputs_embeds=inputs, use_cache=False)
    for hook in hooks:
        hook.remove()
    return np.array([after - before for before, after in pairwise(totals)])


def delta_rule_keeping_what_fla_does(query: Tensor, key: Tensor, value: Tensor, g: Tensor, beta: Tensor) -> Any:
    """A stand-in for planning a GPU's memory on another machine. It computes nothing."""
    return _KeepsWhatFlaDoes.apply(query, key, value, g, beta), None


class _KeepsWhatFlaDoes(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, query: Tensor, key: Tensor, value: Tensor, decay: Tensor, beta: Tensor) -> Tensor:
        within_chunks = value.new_zeros(*beta.shape, _DELTA_RULE_CHUNK)
        context.save_for_backward(query, key, value, decay.clone(), beta, within_chunks)
        return torch.zeros_like(value)

    @staticmethod
    def backward(context: Any, *_: Tensor) -> tuple[Tensor, ...]:
        return tuple(map(torch.zeros_like, context.saved_tensors[:5]))
