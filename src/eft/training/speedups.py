"""Changes to a loaded model that make it faster."""

from typing import Any

import torch

from eft.errors import UserError
from eft.models.fused_layers import fuse_layers
from eft.models.loading import causal_lm

_FP8_MULTIPLE = 16  # FP8 matrix products need every dimension to be a multiple of this


def speed_up(model: Any, fp8: bool, fused: bool) -> None:
    if fp8:
        _use_fp8(model)
    if fused:
        _compile_elementwise(model)


def _use_fp8(model: Any) -> None:
    """FP8 products in the layers' linear maps. This changes the gradient. On the CPU it is emulated."""
    try:
        from torchao.float8 import Float8LinearConfig, convert_to_float8_training
    except ImportError:
        raise UserError('fp8=true needs torchao; pip install ".[fp8]"') from None

    def suits(linear: Any, name: str) -> bool:
        return bool(linear.in_features % _FP8_MULTIPLE == linear.out_features % _FP8_MULTIPLE == 0)

    config = Float8LinearConfig(pad_inner_dim=True, emulate=not torch.cuda.is_available())
    convert_to_float8_training(causal_lm(model).base_model.layers, module_filter_fn=suits, config=config)


def _compile_elementwise(model: Any) -> None:
    """Fuse the work between the matrix products, and FP8's scaling and casts. ZeRO-3's hooks stay outside."""
    decoder = causal_lm(model).base_model
    fuse_layers(decoder)
    for module in decoder.layers.modules():
        if type(module).__name__ == "Float8Linear":
            module.forward = torch.compile(module.forward, dynamic=True)
