"""Compares each fast kernel, forward and backward, with plain PyTorch in fp32, at one model's sizes."""

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModel

from eft.doctor.findings import Finding
from eft.errors import first_line
from eft.models import hardware, internals
from eft.models.activations import PROBE_TOKENS
from eft.models.attention import best_attention
from eft.models.fused_layers import fuse_layers
from eft.models.kernels import DELTA_RULE_MODULE, INSTALL_KERNELS, delta_rule_fault, has_delta_rule, loads
from eft.models.loading import VOCABULARY_CHUNK, token_log_probs
from eft.models.placement import Placement, one_layer_of_each_type

TOLERANCE = 0.05  # of a tensor's norm. Rounding to bf16 gives about 0.01, and a wrong kernel about 1
_VOCABULARY = 2 * VOCABULARY_CHUNK + 512  # enough for whole tiles and a part of one

Run = Callable[[Any, Tensor], Tensor]  # calls a module on hidden states


def check_kernels(architecture: Any, placement: Placement) -> Iterator[Finding]:
    dtype = torch.bfloat16 if placement.bf16 else torch.float32
    torch.manual_seed(0)
    with hardware.device():
        plain = AutoModel.from_config(one_layer_of_each_type(architecture), dtype=dtype, attn_implementation="sdpa")
        head = torch.nn.Linear(architecture.hidden_size, _VOCABULARY, bias=False, dtype=dtype)
        tokens = PROBE_TOKENS[placement.device][0] - 7  # no multiple of any kernel's tile
        hidden = torch.randn(1, tokens, architecture.hidden_size, dtype=dtype)
        targets = torch.randint(_VOCABULARY, (tokens,))
    _remember_for_long(plain)
    attention = best_attention(placement.bf16)
    fast = copy.deepcopy(plain)
    internals.set_attention(fast.config, attention)
    if placement.fused:
        fuse_layers(fast)
    # Uncompiled, the fused layers are plain PyTorch. So is transformers' delta rule, unless it has found fla's kernel.
    fuse_layers(plain.float(), delta_rule=_plain_delta_rule if loads(DELTA_RULE_MODULE) else None)

    def compare(name: str, part: str, run: Run = torch.nn.Module.__call__) -> Finding:
        return _compare(name, (fast.get_submodule(part), run), (plain.get_submodule(part), run), hidden)

    def attend(module: Any, x: Tensor) -> Tensor:
        rotation = plain.rotary_emb(x, torch.arange(tokens, device=x.device)[None])
        return module(x, position_embeddings=rotation, attention_mask=None)[0]  # type: ignore[no-any-return]

    yield compare("norm", "layers.0.input_layernorm")
    yield compare("MLP", "layers.0.mlp")
    yield compare(f"attention by {attention}", "layers.0.self_attn", attend)
    if "linear_attention" in fast.config.layer_types:
        yield _delta_rule_problem() or compare("delta net", "layers.1.linear_attn")
    in_tiles = (head, lambda head, x: token_log_probs(head, x[0], targets))
    at_once = (copy.deepcopy(head).float(), lambda head, x: head(x[0]).log_softmax(1).gather(1, targets[:, None])[:, 0])
    yield _compare("output head", in_tiles, at_once, hidden)


def _remember_for_long(model: Any) -> None:
    """A new delta net forgets its state at every token, which would hide a fault in carrying it from chunk to chunk."""
    for name, parameter in model.named_parameters():
        if name.endswith(("A_log", "dt_bias")):
            parameter.data.fill_(-2)  # the state then loses a few percent at each token


def _plain_delta_rule(query: Tensor, key: Tensor, value: Tensor, g: Tensor, beta: Tensor) -> Any:
    """fla's reference, in PyTorch. It wants a query head and a key head for each value head."""
    from fla.ops.gated_delta_rule.naive import naive_chunk_gated_delta_rule

    query, key = (each.repeat_interleave(value.shape[2] // each.shape[2], dim=2) for each in (query, key))
    return naive_chunk_gated_delta_rule(query, key, value, g, beta)


def _delta_rule_problem() -> Finding | None:
    if fault := delta_rule_fault():
        return Finding("delta net", "failed", fault)
    if torch.cuda.is_available() and not has_delta_rule():
        return Finding("delta net", "failed", f"without its kernel, it is too slow to train; {INSTALL_KERNELS}")
    return None


def _compare(name: str, fast: tuple[Any, Run], plain: tuple[Any, Run], hidden: Tensor) -> Finding:
    try:
        ours = _output_and_gradients(*fast, hidden)
    except Exception as error:  # a kernel can fail in any way, and the others are still worth checking
        return Finding(name, "failed", f"{type(error).__name__}: {first_line(error)}")
    with torch.compiler.set_stance("force_eager"):
        exact = _output_and_gradients(*plain, hidden.float())
    forward, *backward = map(_relative_error, ours, exact)
    figures = {"forward_error": forward, "backward_error": max(backward)}
    agrees = all(error <= TOLERANCE for error in (forward, *backward))  # false for NaN too
    detail = f"differs from PyTorch in fp32 by {forward:.1e} forward and {max(backward):.1e} backward"
    return Finding(name, "ok" if agrees else "failed", detail, figures)


def _output_and_gradients(module: Any, run: Run, hidden: Tensor) -> Sequence[Tensor]:
    x = hidden.clone().requires_grad_()
    output = run(module, x)
    stream = torch.Generator(x.device).manual_seed(1)
    upstream = torch.randn(output.shape, generator=stream, device=x.device).bfloat16().to(output.dtype)
    return [output.detach(), *torch.autograd.grad(output, [x, *module.parameters()], upstream)]


def _relative_error(ours: Tensor, exact: Tensor) -> float:
    return float((ours.float() - exact).norm() / exact.norm())
