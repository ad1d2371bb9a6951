"""What a job will cost: tokens, FLOPs, memory and time."""

from collections.abc import Iterable
from typing import Any

from eft.errors import UserError
from eft.machine import usable_cores
from eft.models import hardware
from eft.models.attention import best_attention
from eft.models.hardware import GB
from eft.models.kernels import INSTALL_KERNELS, delta_rule_fault, has_delta_rule
from eft.models.placement import head_size, layer_types
from eft.terminal import duration, say, show_table
from eft.training.plan import TrainingPlan
from eft.training.samples import Samples

_ASSUMED_MFU = 0.35
_ASSUMED_CPU_FLOPS = 1e11  # per core; only good for telling minutes from days


def forward_flops(architecture: Any, parameters: int, samples: Samples, rows: Iterable[int]) -> float:
    """Matrix products and causal attention of one step's forward pass. A backward pass costs twice as much."""
    head = architecture.vocab_size * architecture.hidden_size
    body = parameters - head * (1 if architecture.tie_word_embeddings else 2)
    width = architecture.num_attention_heads * head_size(architecture)
    attention = width * layer_types(architecture).count("full_attention")
    lengths = [
        (samples.chain_length(chain), sum(map(samples.reply_length, chain))) for chain in samples.chains_of_rows(rows)
    ]
    return float(sum(2 * (body * tokens + head * reply + attention * tokens**2) for tokens, reply in lengths))


def announce(plan: TrainingPlan) -> None:
    """Print the plan. Outside a dry run, refuse a job that cannot fit."""
    config = plan.config
    train = plan.train
    memory = plan.memory
    placement = plan.placement
    tokens = sum(map(train.computed_tokens, plan.steps))
    reply_tokens = sum(train.reply_length((row, row)) for step in plan.steps for row in step)
    recomputation = memory.recomputation(plan.largest_micro_batch, config.recompute)
    needed = plan.peak_memory
    dropped = ", ".join(f"{count} {reason}" for reason, count in train.dropped.items())
    sharding = "not sharded"
    if placement.sharded:
        sharding = "ZeRO-3 with offload" if placement.offload else "ZeRO-3"
    elementwise = ", and elementwise work," if recomputation.elementwise else ""
    rows = [
        ("samples", f"{len(train.rows)} kept; dropped: {dropped}; {len(plan.validation.rows)} for validation"),
        ("tokens", f"{tokens:,}, of which {reply_tokens:,} in replies"),
        ("steps", f"{len(plan.steps)}, of {config.batch_size} samples"),
        ("ranks", f"{placement.ranks}, {sharding}, {'bf16' if placement.bf16 else 'fp32'}"),
        (
            "memory per rank",
            f"about {needed / GB:.1f} GB of {memory.available / GB:.1f} GB, at {plan.largest_micro_batch:,} tokens",
        ),
        ("recomputed", f"{recomputation.layers} of {len(memory.kept)} layers{elementwise} at that length"),
    ]
    if chats := plan.chats:
        others = (
            f"{len(chats.validation.rows)} more for validation; {chats.held_out} dropped for showing a held-out task"
        )
        rows.insert(1, ("chat replies", f"{chats.added} of those; {others}"))
    if config.dry_run:
        rows.append(("time", _time(plan)))
    show_table([plan.stage.upper(), config.model.weights], rows)
    has_delta_net = "linear_attention" in layer_types(plan.architecture)
    say(describe_kernels(placement.bf16, placement.fused, has_delta_net))
    if has_delta_net and not config.dry_run and (fault := delta_rule_fault()):
        raise UserError(fault)
    if advice := why_it_cannot_fit(plan):
        if not config.dry_run:
            raise UserError(advice)
        say(f"It will not fit: {advice}.")


def why_it_cannot_fit(plan: TrainingPlan) -> str | None:
    if plan.peak_memory <= plan.memory.available:
        return None
    return (
        f"this needs about {plan.peak_memory / GB:.1f} GB per rank and the budget is {plan.memory.available / GB:.1f} "
        "GB; use more GPUs, zero=zero3_offload, peft=lora or a lower model.max_length, or raise memory_gb="
    )


def describe_kernels(bf16: bool, fused: bool, has_delta_net: bool) -> str:
    if hardware.device().type == "cpu":
        return "Kernels: PyTorch's, on the CPU."
    used = f"Kernels: attention by {best_attention(bf16)}; norms and activations {'fused' if fused else 'not fused'}"
    if not has_delta_net:
        return f"{used}."
    if has_delta_rule():
        return f"{used}; the delta rule by fla."
    return f"{used}. The delta rule's is MISSING, so training is much slower. Install it with: {INSTALL_KERNELS}"


def _time(plan: TrainingPlan) -> str:
    # KTO adds the reference's forward pass, and two passes over the KL pairs.
    kl_share = min(getattr(plan.config, "kl_pairs", 0) / plan.config.batch_size, 1)
    passes = (2 if plan.placement.lora else 3) + (1 + 2 * kl_share if plan.stage == "kto" else 0)
    flops = passes * sum(
        forward_flops(plan.architecture, plan.memory.parameters, plan.train, step) for step in plan.steps
    )
    if peak := hardware.peak_flops() or (plan.config.gpus and hardware.peak_flops("H200")):
        gpu = "this GPU" if hardware.peak_flops() else "an H200"
        hours = flops / (_ASSUMED_MFU * peak * plan.placement.ranks) / 3600
        return f"about {duration(3600 * hours)} (an estimate, assuming {_ASSUMED_MFU:.0%} of the peak of {gpu})"
    hours = flops / (_ASSUMED_CPU_FLOPS * usable_cores()) / 3600
    return f"about {duration(3600 * hours)} on the CPU (a rough estimate); set gpus=8 to plan for 8×H200"
