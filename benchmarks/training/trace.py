"""A trace, not a measurement: what one rank does in a step of the paper's size on 8×H200, on meta tensors.

python -m benchmarks.training.trace

The real layers, head and recomputation run. Attention is modelled by what it keeps and by its FLOPs, the delta rule
only by what it keeps, and ZeRO-3 by its formulas. The paper's set-up gets our fused kernels in place of Liger's.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from transformers import AttentionInterface
from trl.kernels import chunked_logprob

from benchmarks import finch_like
from benchmarks.training.counter import Counter
from eft.models import fusion, internals
from eft.models.activations import delta_rule_keeping_what_fla_does
from eft.models.fused_layers import fuse_layers
from eft.models.hardware import GB
from eft.models.loading import recompute_first, score_replies_only
from eft.models.memory import MemoryPlan, Recomputation, plan_memory
from eft.models.placement import Placement, build_on_meta
from eft.models.shapes import known_architectures
from eft.training.schedule import deal

RANKS = 8
BATCH = 128
ON_H200S = Placement("cuda", RANKS, True, None, 4096, sharded=True, fused=True)
H200_GB = 140
Sample = tuple[int, int]  # the tokens of its prompt and of its reply


@dataclass(frozen=True)
class Cost:
    """One micro-step."""

    flops: float
    repeated: float  # the FLOPs of the layers' forward pass that the backward pass ran again
    forward: float
    moved: float
    activations: float  # the most bytes held at once, beyond the weights and the optimiser's


def main() -> None:
    lengths = finch_like.lengths(BATCH, seed=0)
    print("| Model | Set-up | PFLOP | Repeated | TB moved | GB sent | Peak GB | Planned GB |\n" + "|---" * 8 + "|")
    for name in ("Qwen/Qwen3.5-9B", "Qwen/Qwen3.5-2B"):
        architecture = known_architectures()[name]
        plan = plan_memory(architecture, ON_H200S, 0.9 * H200_GB * GB, H200_GB * GB)
        for papers in (False, True):
            cells = step(architecture, plan, lengths, papers)
            print(
                "|", " | ".join([name.partition("/")[2], "the paper's" if papers else "eft", *cells]), "|", flush=True
            )


def step(architecture: Any, plan: MemoryPlan, lengths: list[Sample], papers: bool) -> list[str]:
    """Ranks wait for each other in every micro-step, so each counts as its longest sample."""
    if papers:
        longest = [max(lengths[start : start + RANKS], key=sum) for start in range(0, BATCH, RANKS)]
        choices = [Recomputation(len(plan.kept))] * len(longest)
    else:
        longest = [batches[0][0] for batches in deal(lengths, sum, RANKS, ON_H200S.micro_batch_tokens)]
        choices = [plan.recomputation(sum(sample)) for sample in longest]
    costs = [trace(architecture, *each, papers) for each in zip(longest, choices, strict=True)]

    # A rank sends this much to gather the weights or to scatter the gradient, in bf16.
    one_pass = 2 * plan.parameters * (RANKS - 1) / RANKS
    stays_gathered = plan.keep_gathered and not papers
    sent = one_pass * (len(costs) + 1 if stays_gathered else 3 * len(costs))
    # Its share of the weights, their fp32 copy, the gradient and Adam's two moments.
    state = 18 * plan.parameters / RANKS + (2 * plan.parameters if stays_gathered else 0)
    planned = max(plan.needed(sum(sample), choice) for sample, choice in zip(longest, choices, strict=True))
    return [
        f"{sum(cost.flops for cost in costs) / 1e15:.1f}",
        f"{sum(cost.repeated for cost in costs) / sum(cost.forward for cost in costs):.1%}",
        f"{sum(cost.moved for cost in costs) / 1e12:.1f}",
        f"{sent / GB:,.0f}",
        f"{(state + max(cost.activations for cost in costs)) / GB:.0f}",
        "" if papers else f"{planned / GB:.0f}",
    ]


def trace(architecture: Any, sample: Sample, recomputation: Recomputation, papers: bool) -> Cost:
    tokens = sum(sample)
    counter = Counter(reply_tokens=tokens - 1 if papers else sample[1])  # Liger's head runs on prompts too
    model = _model(architecture, counter)
    recompute_first(model, recomputation.layers)
    per_layer = _count_each_layer(model, counter)
    ids = torch.zeros(1, tokens, dtype=torch.long, device="meta")
    with _with_fused_kernels(counter), counter:
        log_probs = model(ids, ids.bool(), recomputation.elementwise)
        forward = counter.flops
        log_probs.sum().backward()
    in_layers = sum(per_layer)
    # Our head computes its logits again in the backward pass, and Liger's does not.
    head_again = forward - in_layers
    repeated = counter.flops - 3 * forward - head_again
    return Cost(counter.flops - (head_again if papers else 0), repeated, in_layers, counter.moved, counter.peak)


def _model(architecture: Any, counter: Counter) -> Any:
    def attend(module: Any, query: Tensor, key: Tensor, value: Tensor, *_: Any, **__: Any) -> Any:
        return _Attention.apply(counter, query, key, value), None

    AttentionInterface.register("traced", attend)
    model = build_on_meta(architecture, ON_H200S).train()
    internals.set_attention(model.config, "traced")
    fuse_layers(model.model, delta_rule_keeping_what_fla_does)
    model.activation_checkpointing_enable()
    score_replies_only(model)
    for parameter in model.parameters():  # ZeRO-3 scatters each gradient as soon as it is whole
        parameter.register_post_accumulate_grad_hook(lambda parameter: setattr(parameter, "grad", None))
    return model


def _count_each_layer(model: Any, counter: Counter) -> list[float]:
    """A list that will hold the FLOPs of each layer's first forward pass."""
    flops: list[float] = []
    for layer in model.model.layers:
        layer.register_forward_pre_hook(lambda *_: flops.append(counter.flops))
        layer.register_forward_hook(lambda *_: flops.append(counter.flops - flops.pop()))
    return flops


@contextmanager
def _with_fused_kernels(counter: Counter) -> Iterator[None]:
    """Count as one kernel whatever is one on a GPU."""
    run = fusion._Call._run

    def add_product(total: Tensor, left: Tensor, right: Tensor) -> None:
        counter.flops += 2 * left.numel() * right.shape[1]
        counter.as_one_kernel(lambda *_: total, total, left, right)

    def fold_tile(tile: Tensor, *_: Any, **__: Any) -> None:
        counter.moved += tile.nbytes

    with (
        torch.compiler.set_stance("force_eager"),
        patch.object(torch, "is_autocast_enabled", lambda *_: False),  # TRL asks about meta, which has no autocast
        patch.object(fusion._Call, "_run", lambda *arguments: counter.as_one_kernel(run, *arguments)),
        patch.multiple(chunked_logprob, _forward_tile=fold_tile, _backward_tile=fold_tile, _addmm_fp32=add_product),
    ):
        yield


class _Attention(torch.autograd.Function):
    """Causal FlashAttention: it keeps its inputs and output, and computes half of each square."""

    @staticmethod
    def forward(context: Any, counter: Counter, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        context.counter = counter
        context.flops = 2 * query.numel() * query.shape[2]
        counter.flops += context.flops
        output: Tensor = counter.as_one_kernel(
            lambda *_: query.new_empty(query.transpose(1, 2).shape), query, key, value
        )
        context.save_for_backward(query, key, value, output)
        return output

    @staticmethod
    def backward(context: Any, *_: Tensor) -> tuple[Tensor | None, ...]:
        context.counter.flops += 2 * context.flops
        return (None, *map(torch.zeros_like, context.saved_tensors[:3]))


if __name__ == "__main__":
    main()
