"""Our config as TRL's and DeepSpeed's."""

import os
import warnings
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import torch
from pydantic import TypeAdapter, ValidationError
from trl import KTOConfig, SFTConfig

from eft.config import TrainingConfig
from eft.errors import UserError, first_line
from eft.machine import RECIPE
from eft.models import hardware, internals
from eft.runs import read_json
from eft.tracking import use_wandb

_CONFIG_CLASSES = {"sft": SFTConfig, "kto": KTOConfig}


def check_arguments(stage: str, config: TrainingConfig) -> None:
    """Raise whatever the machine, DeepSpeed's file or TRL's config would, without joining any ranks."""
    hardware.require_usable_gpus()
    check_trainer_keys(stage, config.trainer)
    zero_config(config.zero)
    trl_arguments(_CONFIG_CLASSES[stage], config, None, bf16=False)


def check_trainer_keys(stage: str, settings: Mapping[str, Any]) -> None:
    kind = _CONFIG_CLASSES[stage]
    types: dict[str, Any] = {field.name: field.type for field in fields(kind)}
    for key, value in settings.items():
        if key not in types:
            raise UserError(f"unknown key 'trainer.{key}'; TRL's {kind.__name__} has no such setting")
        if value is not None and types[key] in (int, float, bool, int | None, float | None, bool | None):
            try:
                TypeAdapter(types[key]).validate_python(value, strict=True)
            except ValidationError as error:
                raise UserError(f"trainer.{key}={value}: {error.errors()[0]['msg']}") from None


def launched_with_zero() -> bool:
    return hardware.world_size() > 1 or os.environ.get("ACCELERATE_USE_DEEPSPEED", "").lower() == "true"


def zero_config(name: str) -> dict[str, Any]:
    shipped = RECIPE / "launch" / "deepspeed"
    path = next((path for path in (shipped / f"{name}.json", Path(name)) if path.is_file()), None)
    if path is None:
        choices = ", ".join(sorted(path.stem for path in shipped.glob("*.json")))
        raise UserError(f"zero={name} is neither a file nor one of {choices}")
    return dict(read_json(path))


def trl_arguments(kind: Any, config: TrainingConfig, zero: dict[str, Any] | None, **ours: Any) -> Any:
    if zero is not None:
        _prepare_for_deepspeed(zero)
    settings = {
        "output_dir": str(config.out),
        "seed": config.seed,
        "deepspeed": zero,
        "use_cpu": not torch.cuda.is_available(),
        "report_to": ["wandb"] if use_wandb(config.wandb) else [],
        "run_name": f"{config.model.name}-{config.out.name}",
        "activation_checkpointing": True,  # the trainer then turns it on and off per micro-step
        "log_level_replica": "error",
        "ddp_timeout": 4 * 3600,  # the other ranks wait while the first converts a checkpoint
        "disable_tqdm": True,
        "logging_nan_inf_filter": False,
    }
    try:
        arguments = kind(**settings | {key: value for key, value in config.trainer.items() if value is not None} | ours)
    except (TypeError, ValueError) as error:
        raise UserError(f"trainer settings: {first_line(error)}") from None
    internals.use_one_gpu(arguments)
    return arguments


def _prepare_for_deepspeed(zero: dict[str, Any]) -> None:
    # DeepSpeed would trigger this on every collective.
    warnings.filterwarnings("ignore", r"`torch\.distributed\.\w+` is deprecated", FutureWarning)
    if hardware.world_size() == 1:  # started without a launcher
        alone = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "0"}
        os.environ.update(alone | dict(os.environ))
    if not torch.cuda.is_available():
        zero["zero_optimization"]["overlap_comm"] = False  # it needs CUDA streams
        if os.environ.get("MASTER_ADDR") in ("127.0.0.1", "localhost"):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
        import deepspeed

        internals.skip_deepspeeds_cpu_extension()
        deepspeed.init_distributed("gloo", verbose=False)
