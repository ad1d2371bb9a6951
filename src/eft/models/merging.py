"""Adds an adapter's change to a model's weights, without losing it to rounding."""

from typing import Any

import torch
from peft.tuners.lora import Linear as LoraLinear

from eft.identity import digest
from eft.models import internals

_STEP = 1 << 16  # between neighbouring bf16 values, in the bits of a float32


def plain_name(name: str) -> str:
    """A tensor's name without the prefixes that differ between hub, ZeRO-3, one-process and adapter saves."""
    return name.removeprefix("base_model.model.").replace("language_model.", "")


def merged_weight(name: str, weight: torch.Tensor, down: torch.Tensor, up: torch.Tensor, scale: float) -> torch.Tensor:
    """The weight plus a LoRA change: in float32, or in bf16 if the weight is.

    Most of a short run's change is under half a step of bf16, so the nearest value would be the old one. Each sum is
    rounded up or down at random instead, with the odds that make its mean exact. The name seeds the draws.
    """
    exact = weight.float() + scale * up.float() @ down.float()
    if weight.dtype != torch.bfloat16:
        return exact
    stream = torch.Generator().manual_seed(int(digest(plain_name(name)), 16) % 2**63)
    # A draw for each row and column makes any two weights' draws independent, and is far quicker than one for each.
    rows, columns = (torch.randint(_STEP, (size,), generator=stream, dtype=torch.int32) for size in exact.shape)
    bits = exact.view(torch.int32) + ((rows[:, None] + columns) & (_STEP - 1))
    return (bits & -_STEP).view(torch.float32).bfloat16()


@torch.no_grad()
def merge_adapter(model: Any) -> Any:
    """The model under a PEFT adapter, with the weights that `eft export` would give it."""
    for name, layer in model.named_modules():
        if isinstance(layer, LoraLinear) and not (layer.lora_variant or layer.fan_in_fan_out):
            down, up, scale = internals.lora_factors(layer)
            weight = layer.get_base_layer().weight
            weight.copy_(merged_weight(f"{name}.weight", weight, down.weight, up.weight, scale))
            up.weight.zero_()
    return model.merge_and_unload()  # which leaves PEFT the kinds of adapter that we do not train, such as DoRA
