"""How a run holds a model, and the model's shape without its weights."""

import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, AutoConfig

from eft.config import Lora
from eft.models.checkpoints import model_parts
from eft.models.loading import add_adapter


@dataclass(frozen=True)
class Placement:
    """How a run holds the model: on how many ranks, in which precision, and whether sharded or behind an adapter."""

    device: str  # cuda or cpu; a dry run may plan for another than this machine's
    ranks: int
    bf16: bool
    lora: Lora | None
    micro_batch_tokens: int
    sharded: bool = False
    offload: bool = False
    autocast: bool = False
    fused: bool = False  # the layers run on compiled kernels
    adapts_head: bool = False

    @property
    def dtype(self) -> torch.dtype:
        """The type of the model's weights.

        Weights that the optimiser updates in place stay fp32, because bf16 would round most updates away. ZeRO-3 keeps
        fp32 copies of its own, and so does an adapter.
        """
        return torch.bfloat16 if self.bf16 and (self.sharded or self.lora) else torch.float32


def read_architecture(folder: Path) -> Any:
    """The config of the text model in `folder`, or of the one that it adapts."""
    return AutoConfig.from_pretrained(model_parts(folder)[0]).get_text_config()


def build_on_meta(config: Any, placement: Placement) -> Any:
    """The model without weights, in the types that training gives it.

    PEFT makes an adapter fp32, and ZeRO-3 casts it back.
    """
    with torch.device("meta"):
        model = MODEL_FOR_CAUSAL_LM_MAPPING[type(config)](config).to(placement.dtype)
        model = add_adapter(model, placement.lora, placement.adapts_head) if placement.lora else model
    return model.to(placement.dtype) if placement.sharded else model


def layer_types(config: Any) -> list[str]:
    return list(getattr(config, "layer_types", None) or ["full_attention"] * config.num_hidden_layers)


def one_layer_of_each_type(config: Any) -> Any:
    """The config of a model with these layers' sizes and next to no vocabulary. Full attention comes first."""
    types = sorted(set(layer_types(config)))
    small = copy.deepcopy(config)
    small.update({"vocab_size": 8, "pad_token_id": None, "num_hidden_layers": len(types), "layer_types": types})
    return small


def head_size(config: Any) -> int:
    return int(getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads)
