"""How much memory a rank needs, and so how many layers must be recomputed. Needs the config, not the weights."""

import copy
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING
from trl.kernels.chunked_logprob import TOKEN_CHUNK_SIZE

from eft.config import Lora
from eft.models import hardware, internals
from eft.models.loading import VOCABULARY_CHUNK, add_adapter

_PROBE_TOKENS = (64, 192)
_WORKING_LAYERS = 2  # a layer being recomputed, and its gradients
_HEAD_TILES = {"cuda": 2, "cpu": 8}  # of fp32 logits, held at once; without its Triton kernel the head makes copies
_FRAGMENTATION = 1.25  # activations of ever-changing sizes leave gaps in the heap
_OPTIMISER_GROUP = 1e9  # sub_group_size in launch/deepspeed: parameters updated at once
_GATHERED_SHARE = 0.1  # of the memory; up to this, keeping parameters gathered costs less than gathering them


@dataclass(frozen=True)
class Placement:
    """How a run holds the model: on how many ranks, in which precision, and whether sharded or behind an adapter."""

    ranks: int
    sharded: bool
    offload: bool
    bf16: bool
    lora: Lora | None
    micro_batch_tokens: int
    autocast: bool
    adapts_head: bool = False

    @property
    def dtype(self) -> torch.dtype:
        """The type of the model's weights.

        Weights that the optimiser updates in place stay fp32, because bf16 would round most updates away. ZeRO-3 keeps
        fp32 copies of its own, and so does an adapter.
        """
        return torch.bfloat16 if self.bf16 and (self.sharded or self.lora) else torch.float32


@dataclass(frozen=True)
class MemoryPlan:
    """One rank's memory in bytes: what is available, what is always needed, and what each token adds."""

    available: float
    fixed: float  # weights, gradients, optimiser state and buffers
    kept: tuple[float, ...]  # bytes per token that each layer keeps for the backward pass
    recomputed: float  # the same for a layer that is recomputed: its input
    head_tiles: float  # bytes per token of the tiles of logits, for up to TOKEN_CHUNK_SIZE tokens
    keep_gathered: bool
    parameters: int
    trained: int  # parameters

    def needed(self, tokens: int, recompute: int) -> float:
        per_token = sum(self.kept[recompute:]) + recompute * self.recomputed + _WORKING_LAYERS * max(self.kept)
        return self.fixed + _FRAGMENTATION * tokens * per_token + min(tokens, TOKEN_CHUNK_SIZE) * self.head_tiles

    def layers_to_recompute(self, tokens: int, mode: str = "auto") -> int:
        """How many layers to recompute in the backward pass: with `auto`, as few as the budget allows."""
        layers = len(self.kept)
        if mode != "auto":
            return layers if mode == "all" else 0
        return next((count for count in range(layers) if self.needed(tokens, count) <= self.available), layers)


def plan_memory(config: Any, placement: Placement, available: float, capacity: float) -> MemoryPlan:
    """Work out one rank's needs from the model's config.

    `capacity` must be the same on every rank, since what depends on it is settled before the ranks meet.
    """
    with torch.device("meta"):
        model = _build(config, placement)
    total = sum(parameter.numel() for parameter in model.parameters())
    trained = sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)
    width = placement.dtype.itemsize
    head = config.vocab_size * config.hidden_size
    keep_gathered = placement.sharded and total * width <= _GATHERED_SHARE * capacity
    if placement.sharded:
        # Per trained parameter: a master weight, two Adam moments and the accumulated gradient, all fp32.
        state = 0 if placement.offload else 16 * trained / placement.ranks
        update = 0 if placement.offload else 4 * min(trained / placement.ranks, _OPTIMISER_GROUP)
        gathered = width * (total if keep_gathered else min(total, 2 * head))
        fixed = width * total / placement.ranks + state + update + gathered
    else:
        autocast_copies = 2 * total if placement.autocast and width == 4 else 0
        fixed = width * (total - trained) + 16 * trained + autocast_copies
    head_gradients = 0 if placement.lora and not placement.adapts_head else (4 + 2 * width) * head
    kept = _kept_per_token(config, placement)
    head_tiles = _HEAD_TILES[hardware.device().type] * 4 * min(config.vocab_size, VOCABULARY_CHUNK)
    fixed += head_gradients + hardware.memory_outside_tensors()
    return MemoryPlan(available, fixed, kept, width * config.hidden_size, head_tiles, keep_gathered, total, trained)


def layer_types(config: Any) -> list[str]:
    return list(getattr(config, "layer_types", None) or ["full_attention"] * config.num_hidden_layers)


def head_size(config: Any) -> int:
    return int(getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads)


def cache_bytes_per_token(config: Any, dtype: torch.dtype) -> int:
    """The size of one token's keys and values in the cache, while generating."""
    heads: int = getattr(config, "num_key_value_heads", config.num_attention_heads)
    return 2 * layer_types(config).count("full_attention") * heads * head_size(config) * dtype.itemsize


def _build(config: Any, placement: Placement) -> Any:
    """Build the model in the types that training gives it. PEFT makes an adapter fp32, and ZeRO-3 casts it back."""
    model = MODEL_FOR_CAUSAL_LM_MAPPING[type(config)](config).to(placement.dtype)
    model = add_adapter(model, placement.lora, placement.adapts_head) if placement.lora else model
    return model.to(placement.dtype) if placement.sharded else model


def _kept_per_token(config: Any, placement: Placement) -> tuple[float, ...]:
    """Bytes per token that each layer keeps for the backward pass.

    They are measured on one real layer of each type, so they hold for whichever kernels are in use.
    """
    types = layer_types(config)
    probe = copy.deepcopy(config)
    probe.update({"vocab_size": 8, "pad_token_id": None, "num_hidden_layers": len(set(types))})
    probe.layer_types = sorted(set(types))
    internals.set_attention(probe, hardware.attention(placement.bf16))
    with torch.device("meta"):
        model = _build(probe, placement)
    model.to_empty(device=hardware.device())
    for tensor in (*model.parameters(), *model.buffers()):
        tensor.data.zero_()
    short, long = (_saved_bytes(model, tokens, placement) for tokens in _PROBE_TOKENS)
    slope = [(b - a) / (_PROBE_TOKENS[1] - _PROBE_TOKENS[0]) for a, b in zip(short, long, strict=True)]
    return tuple(slope[probe.layer_types.index(kind)] for kind in types)


def _saved_bytes(model: Any, tokens: int, placement: Placement) -> list[int]:
    """What autograd saves in each layer of `model`."""
    storages: dict[int, int] = {}
    totals = [0]

    def note(tensor: torch.Tensor) -> torch.Tensor:
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    layers = model.get_decoder().layers
    hooks = [layer.register_forward_hook(lambda *_: totals.append(sum(storages.values()))) for layer in layers]
    device = hardware.device()
    inputs = torch.zeros(1, tokens, model.config.hidden_size, dtype=placement.dtype, device=device, requires_grad=True)
    autocast = torch.autocast(device.type, torch.bfloat16, enabled=placement.autocast)
    with autocast, torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        model.get_decoder()(inputs_embeds=inputs, use_cache=False)
    for hook in hooks:
        hook.remove()
    return [after - before for before, after in pairwise(totals)]
