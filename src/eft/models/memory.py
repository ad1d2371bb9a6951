"""How much memory a rank needs, and so what must be recomputed. Needs the config, not the weights."""

from dataclasses import dataclass
from typing import Any

import torch
from trl.kernels.chunked_logprob import TOKEN_CHUNK_SIZE

from eft.models import hardware
from eft.models.activations import KeptByLayer, measure_activations
from eft.models.loading import VOCABULARY_CHUNK
from eft.models.placement import Placement, build_on_meta, head_size, layer_types

_HEAD_TILES = {"cuda": 1, "cpu": 8}  # of fp32 logits, held at once; without its Triton kernel the head makes copies
# Activations of ever-changing sizes leave gaps in the heap. On a GPU few, since its segments can grow.
_FRAGMENTATION = {"cuda": 1.02, "cpu": 1.25}
_OPTIMISER_GROUP = 1e9  # sub_group_size in launch/deepspeed: parameters updated at once
_GATHERED_SHARE = 0.15  # of the memory; up to this, keeping parameters gathered costs less than gathering them


@dataclass(frozen=True)
class Recomputation:
    """What the backward pass computes again."""

    layers: int = 0  # this many of the first layers, whole
    elementwise: bool = False  # in the other layers, the outputs of the fused kernels


@dataclass(frozen=True)
class MemoryPlan:
    """One rank's memory in bytes: what is available, what is always needed, and what each token adds."""

    available: float
    fixed: float  # weights, gradients, optimiser state and buffers
    kept: tuple[KeptByLayer, ...]
    layer_input: float  # per token; all that a layer keeps if it is recomputed
    head_tiles: float  # per token of the tiles of logits, for up to TOKEN_CHUNK_SIZE tokens
    fragmentation: float
    keep_gathered: bool
    parameters: int
    trained: int  # parameters

    def needed(self, tokens: int, recomputation: Recomputation) -> float:
        """The peak of a micro-step, which comes as its backward pass begins."""
        others = self.kept[recomputation.layers :]
        kept = sum(layer.inputs if recomputation.elementwise else layer.everything for layer in others)
        # A layer's gradients take about as much as it keeps. One that is recomputed finds the later ones freed.
        working = max(layer.everything for layer in self.kept)
        per_token = recomputation.layers * self.layer_input + max(kept, working) + working
        return self.fixed + self.fragmentation * tokens * per_token + min(tokens, TOKEN_CHUNK_SIZE) * self.head_tiles

    def recomputation(self, tokens: int, mode: str = "auto") -> Recomputation:
        """With `auto`, the cheapest that fits: nothing, then elementwise work, then ever more whole layers."""
        everything = Recomputation(len(self.kept))
        if mode != "auto":
            return everything if mode == "all" else Recomputation()
        elementwise = any(layer.inputs < layer.everything for layer in self.kept)
        choices = [Recomputation(), *(Recomputation(layers, elementwise) for layers in range(len(self.kept)))]
        return next((each for each in choices if self.needed(tokens, each) <= self.available), everything)


def plan_memory(config: Any, placement: Placement, available: float, capacity: float) -> MemoryPlan:
    """Work out one rank's needs from the model's config.

    `capacity` must be the same on every rank, since what depends on it is settled before the ranks meet.
    """
    model = build_on_meta(config, placement)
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
        in_layers = total - head * (1 if config.tie_word_embeddings else 2)
        autocast_copies = 2 * in_layers if placement.autocast and width == 4 else 0
        fixed = width * (total - trained) + 16 * trained + autocast_copies
    if placement.adapts_head or not placement.lora:
        fixed += (4 + width) * head  # the head's gradient is summed in fp32, and then copied
    if placement.device == hardware.device().type:
        fixed += hardware.memory_outside_tensors()
    return MemoryPlan(
        available=available,
        fixed=fixed,
        kept=measure_activations(config, placement),
        layer_input=(2 if placement.fused and placement.bf16 else width) * config.hidden_size,
        head_tiles=_HEAD_TILES[placement.device] * 4 * min(config.vocab_size, VOCABULARY_CHUNK),
        fragmentation=_FRAGMENTATION[placement.device],
        keep_gathered=keep_gathered,
        parameters=total,
        trained=trained,
    )


def cache_bytes_per_token(config: Any, dtype: torch.dtype) -> int:
    """The size of one token's keys and values in the cache, while generating."""
    heads: int = getattr(config, "num_key_value_heads", config.num_attention_heads)
    return 2 * layer_types(config).count("full_attention") * heads * head_size(config) * dtype.itemsize
