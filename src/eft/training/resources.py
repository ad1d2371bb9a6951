"""How a run holds its model on the ranks, and the memory that each of them has."""

from typing import Any

from eft.config import TrainingConfig
from eft.models import hardware
from eft.models.placement import Placement
from eft.training import arguments, resume
from eft.training.schedule import MICRO_BATCH_TOKENS

_H200_AVAILABLE_GB = 126  # 90% of the card, for planning away from the GPUs


def choose_placement(config: TrainingConfig) -> tuple[Placement, dict[str, Any] | None]:
    """How the model is held, and DeepSpeed's config if it is sharded."""
    zero = arguments.zero_config(config.zero)
    offload = zero["zero_optimization"].get("offload_optimizer", {}).get("device", "none") != "none"
    ranks = config.gpus if config.dry_run and config.gpus else hardware.world_size()
    resumes_sharded = resume.zero_ranks(resume.latest(config.out)) is not None
    sharded = ranks > 1 or offload or arguments.launched_with_zero() or resumes_sharded
    for_gpus = config.dry_run and config.gpus is not None
    choices = (config.trainer["bf16"], config.model.bf16, for_gpus or hardware.has_fast_bf16())
    bf16 = next(choice for choice in choices if choice is not None)
    device = "cuda" if for_gpus else hardware.device().type
    placement = Placement(
        device=device,
        ranks=ranks,
        bf16=bf16,
        lora=config.lora if config.peft else None,
        micro_batch_tokens=config.micro_batch_tokens or MICRO_BATCH_TOKENS[device],
        sharded=sharded,
        offload=offload,
        autocast=bf16 and not sharded,
        fused=device == "cuda" if config.compile is None else config.compile,
    )
    return placement, zero if sharded else None


def available_and_capacity(config: TrainingConfig) -> tuple[float, float]:
    planning_elsewhere = config.dry_run and config.gpus and hardware.device().type == "cpu"
    if given := config.memory_gb or (planning_elsewhere and _H200_AVAILABLE_GB):
        return given * hardware.GB, given * hardware.GB
    return hardware.memory_per_rank()
