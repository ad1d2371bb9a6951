"""A few steps of the real trainer, on random weights and random tokens."""

import math
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, override

import numpy as np
import torch
from datasets import Dataset
from transformers import AutoModelForCausalLM, set_seed
from trl import SFTConfig

from eft.config import Model, TrainingConfig
from eft.doctor.findings import Finding
from eft.lengths import PAPER_PROMPT_TOKENS, PAPER_REPLY_TOKENS
from eft.models import hardware
from eft.models.attention import best_attention
from eft.models.hardware import GB
from eft.models.loading import add_adapter
from eft.models.memory import plan_memory
from eft.models.placement import read_architecture
from eft.models.shapes import known_architectures
from eft.models.weights import model_folder
from eft.terminal import duration
from eft.training import speedups
from eft.training.forecast import forward_flops, why_it_cannot_fit
from eft.training.micro_steps import MicroSteps
from eft.training.plan import TrainingPlan
from eft.training.resources import available_and_capacity, choose_placement
from eft.training.samples import Samples
from eft.training.trainer import StepTrainer

_PAPER_SAMPLES = 30_445  # of its SFT, once each task is down to one run
_PAPER_LENGTH = PAPER_PROMPT_TOKENS + PAPER_REPLY_TOKENS
# Each step's samples per rank. The optimiser's state and the gradients are all there from the second step's second.
_LONGEST = (1, 2)
_TYPICAL = (1, 4)  # the first prepares the kernels for this length, and the second is timed
_MOST_CPU_FLOPS = 2e12  # of the forward passes; about a minute with the backward ones


def architecture_of(model: Model) -> Any:
    """The text model's config. That of one of the paper's base models needs no download."""
    if known := known_architectures().get(model.weights):
        return known
    return read_architecture(model_folder(model.weights, with_weights=False))


@dataclass(frozen=True)
class RehearsalPlan(TrainingPlan):
    """A plan with no data, tokenizer or weights behind it. It can be trained, but not saved."""

    @classmethod
    def of(cls, config: TrainingConfig, architecture: Any) -> "RehearsalPlan":
        placement, zero = choose_placement(config)
        memory = plan_memory(architecture, placement, *available_and_capacity(config))
        longest = config.trainer["max_length"] or config.model.max_length
        typical = min(_PAPER_LENGTH, longest)
        lengths: list[int] = []
        steps = []
        for length, counts in ((longest, _LONGEST), (typical, _TYPICAL)):
            for count in counts:
                steps.append(list(range(len(lengths), len(lengths) + count * placement.ranks)))
                lengths += [length] * len(steps[-1])
        train = _random_samples(lengths, architecture.vocab_size)
        nothing: Any = None
        no_rows = Samples(train.dataset, train.key, [], {})
        return cls(
            "sft", config, nothing, nothing, architecture, nothing, train, no_rows, steps, placement, memory, zero
        )

    @override
    def load_model(self) -> Any:
        placement = self.placement
        set_seed(self.config.seed)
        settings = {"dtype": placement.dtype, "attn_implementation": best_attention(placement.bf16)}
        with hardware.device():
            model = AutoModelForCausalLM.from_config(self.architecture, **settings)
        if placement.lora:
            model = add_adapter(model, placement.lora)
        speedups.speed_up(model, self.config.fp8, placement.fused)
        return model

    @override
    def origin(self) -> Any:
        return None


def _random_samples(lengths: list[int], vocabulary: int) -> Samples:
    stream = np.random.default_rng(0)
    columns = {
        "input_ids": [stream.integers(vocabulary, size=length, dtype=np.int32) for length in lengths],
        "length": lengths,
        "conversation": [None] * len(lengths),
        "prompt_length": [length * PAPER_PROMPT_TOKENS // _PAPER_LENGTH for length in lengths],
    }
    return Samples(Dataset.from_dict(columns), "random", list(range(len(lengths))), {})


def check_disk(plan: TrainingPlan, folder: Path) -> Finding:
    needed = plan.disk_needed(math.ceil(_PAPER_SAMPLES / plan.config.batch_size)) / GB
    free = shutil.disk_usage(folder).free / GB
    detail = f"the checkpoints of a run of the paper's size need {needed:,.1f} GB, and out= has {free:,.1f} GB free"
    return Finding("disk", "ok" if needed <= free else "failed", detail, {"needed_gb": needed, "free_gb": free})


def rehearse(plan: TrainingPlan) -> list[Finding]:
    """Train for the plan's steps, and say what they took. Every rank must call this."""
    advice = why_it_cannot_fit(plan)
    if hardware.over_ranks([float(advice is not None)])[0]:
        return [Finding("memory", "failed", advice or "another rank has too little free memory")]
    flops = forward_flops(plan.architecture, plan.memory.parameters, plan.train, plan.train.rows)
    if plan.placement.device == "cpu" and flops > _MOST_CPU_FLOPS:
        return [Finding("speed", "skipped", "steps of this model and length would take too long on a CPU")]

    arguments = plan.arguments(SFTConfig, save_strategy="no", logging_strategy="steps", logging_steps=1, report_to=[])
    trainer = StepTrainer(plan.load_model(), arguments, plan, _mean_loss)
    if torch.cuda.is_available():
        torch.cuda.reset_peak_memory_stats()
    trainer.train()
    last = [row for row in trainer.state.log_history if "loss" in row][-1]
    return [_memory(plan, last["memory_gb"]), _speed(plan, last)]


def _mean_loss(micro_steps: MicroSteps, samples: Samples, rows: Any) -> dict[str, float]:
    return {"loss": micro_steps.mean_nll(samples, rows)}


def _memory(plan: TrainingPlan, measured: float) -> Finding:
    planned = plan.peak_memory / GB
    available = plan.memory.available / GB
    detail = (
        f"{measured:.1f} GB per rank at up to {plan.largest_micro_batch:,} tokens, "
        f"where the plan says {planned:.1f} GB of {available:.1f} GB"
    )
    figures = {"measured_gb": measured, "planned_gb": planned, "available_gb": available}
    return Finding("memory", "ok", detail, figures)


def _speed(plan: TrainingPlan, step: dict[str, float]) -> Finding:
    rate = step["tokens_per_second"]
    hours = _PAPER_SAMPLES * _PAPER_LENGTH / rate / 3600
    figures = {"tokens_per_second": rate, "hours": hours}
    detail = f"{rate:,.0f} tokens/s on {plan.placement.ranks} rank(s)"
    if "mfu" in step:
        figures["mfu"] = step["mfu"]
        detail += f", MFU {step['mfu']:.0%}"
    return Finding("speed", "ok", f"{detail}; at that rate, the paper's SFT takes {duration(3600 * hours)}", figures)
