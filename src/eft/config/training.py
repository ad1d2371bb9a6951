"""The settings of SFT and KTO."""

from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator

from eft.config.base import Lora, Model, Settings, UserPath

# The settings of TRL's config that have their effect under our trainers. Any other is refused.
TRAINER_KEYS = """
    num_train_epochs max_steps max_length train_sampling_strategy
    learning_rate lr_scheduler_type lr_scheduler_kwargs warmup_steps
    optim optim_args weight_decay adam_beta1 adam_beta2 adam_epsilon max_grad_norm
    bf16 tf32 full_determinism neftune_noise_alpha activation_checkpointing_kwargs
    logging_strategy logging_steps logging_first_step log_level log_level_replica report_to run_name
    eval_steps eval_delay eval_on_start save_strategy save_steps ddp_timeout save_total_limit
    beta desirable_weight undesirable_weight disable_dropout
""".split()
# What to use in place of some of the others.
_TRAINER_ADVICE = {
    "gradient_accumulation_steps per_device_train_batch_size": "set batch_size= and micro_batch_tokens=",
    "gradient_checkpointing activation_checkpointing activation_offloading": "set recompute= or memory_gb=",
    "packing padding_free truncation_mode": "samples are never packed or cut",
    "shuffle_dataset": "samples are shuffled, unless +trainer.train_sampling_strategy=sequential",
    "completion_only_loss assistant_only_loss loss_type label_smoothing_factor": "the loss is fixed",
    "precompute_ref_log_probs sync_ref_model": "reference log-probabilities are always computed first",
    "fp16": "set trainer.bf16=",
    "output_dir resume_from_checkpoint": "set out=; the same command resumes",
    "deepspeed fsdp": "set zero=",
    "seed data_seed": "set seed=",
    "torch_compile use_liger_kernel": "set compile=",
    "push_to_hub": "use `eft export push_to_hub=`",
}


class TrainingConfig(Settings):
    """What SFT and KTO have in common."""

    model: Model
    data: UserPath
    out: UserPath
    batch_size: PositiveInt
    num_tasks: PositiveInt | None
    where: str | None
    chat_data: UserPath | None = None  # this and the next are SFT's alone
    chat_share: Annotated[float, Field(gt=0, lt=1)] = 0.1
    token_budget: PositiveInt | None
    validation_samples: NonNegativeInt
    seed: NonNegativeInt
    micro_batch_tokens: PositiveInt | None
    memory_gb: PositiveFloat | None
    recompute: Literal["auto", "all", "none"]
    zero: str
    compile: bool | None
    fp8: bool
    peft: Literal["lora"] | None
    lora: Lora
    wandb: bool | None
    dry_run: bool
    gpus: PositiveInt | None
    trainer: dict[str, Any]

    @field_validator("trainer")
    @classmethod
    def _only_keys_with_an_effect(cls, trainer: dict[str, Any]) -> dict[str, Any]:
        for key in trainer:
            if key not in TRAINER_KEYS:
                known = (advice for keys, advice in _TRAINER_ADVICE.items() if key in keys.split())
                advice = next(known, f"there is no such setting among those that do: {', '.join(TRAINER_KEYS)}")
                raise ValueError(f"trainer.{key} has no effect here; {advice}")
        if trainer.get("train_sampling_strategy") not in (None, "random", "sequential"):
            raise ValueError("trainer.train_sampling_strategy must be random or sequential")
        if trainer.get("save_strategy") not in (None, "steps", "no"):
            raise ValueError("trainer.save_strategy must be steps or 'no'")
        if trainer.get("logging_strategy") not in (None, "steps", "no"):
            raise ValueError("trainer.logging_strategy must be steps or 'no'")
        return trainer

    def without_effect(self) -> dict[str, str]:
        keys = super().without_effect()
        if self.peft is None:
            keys["lora"] = "it needs peft=lora"
        if self.chat_data is None:
            keys["chat_share"] = "it needs chat_data="
        if not self.dry_run:
            keys["gpus"] = "it is for dry_run=true; to train on several GPUs, use `accelerate launch`"
        return keys
