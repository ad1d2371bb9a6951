"""KTO from the SFT checkpoint: Imp samples are desirable and Reg samples undesirable.

accelerate launch train/kto.py model=qwen3.5-9b
"""

from typing import TYPE_CHECKING

from pydantic import PositiveInt

from eft.cli import run_stage
from eft.config import TrainingConfig, UserPath
from eft.data.prepared import Prepared
from eft.errors import UserError
from eft.models import claim_device
from eft.runs import NOTHING_UPCOMING, Upcoming
from eft.terminal import say
from eft.training.preflight import check_training, is_trained

if TYPE_CHECKING:
    from torch import Tensor
    from trl import KTOConfig


class Config(TrainingConfig):
    kl_pairs: PositiveInt
    sft_out: UserPath

    def without_effect(self) -> dict[str, str]:
        return super().without_effect() | {"chat_data": "it is for SFT"}


def kto_losses(log_ratios: "Tensor", desirable: "Tensor", kl: float, arguments: "KTOConfig") -> "Tensor":
    """Each sample's loss. A log-ratio is log p(reply) under the model, less that under the model it started as."""
    margins = (log_ratios - kl).where(desirable, kl - log_ratios)
    losses = 1 - (arguments.beta * margins).sigmoid()
    weighted: Tensor = (arguments.desirable_weight * losses).where(desirable, arguments.undesirable_weight * losses)
    return weighted


def main(config: Config) -> None:
    data = Prepared.open(config.data, needs="kto")
    config = from_the_sft_checkpoint(config, NOTHING_UPCOMING)
    if not is_trained("kto", config):
        train(config, data)
    if not config.dry_run:
        say(f"The model is in {config.out / 'model'}")


def train(config: Config, data: Prepared) -> None:
    claim_device()
    # These take seconds to import, so a mistake in the config is reported first.
    from eft.training.forecast import announce
    from eft.training.kto import KTOLoss, kto_arguments
    from eft.training.plan import TrainingPlan
    from eft.training.trainer import StepTrainer

    # Tokenise, drop what is too long, fix the order of the steps, and work out the memory.
    plan = TrainingPlan.make("kto", config, data)
    announce(plan)
    if config.dry_run:
        return

    # With more than one rank this sets up ZeRO-3, so that the weights are sharded as they load.
    arguments = kto_arguments(plan)
    with plan.output() as unfinished:
        if unfinished:
            model = plan.load_model()
            loss = KTOLoss(kto_losses, arguments, config.kl_pairs)
            # Before its first update, the model scores the samples as its own reference.
            trainer = StepTrainer(model, arguments, plan, loss=loss, before_first_step=loss.prepare)
            trainer.fit()


def check(config: Config, upcoming: Upcoming) -> bool:
    return check_training("kto", from_the_sft_checkpoint(config, upcoming), upcoming)


def from_the_sft_checkpoint(config: Config, upcoming: Upcoming) -> Config:
    """The config with `model.path` set, by default to the model of the SFT run."""
    if config.model.path is not None:
        return config
    start = config.sft_out / "model"
    if not (start.is_dir() or upcoming.includes(start)):
        raise UserError(f"no SFT checkpoint in {start}; run `eft sft model={config.model.name}`, or set model.path=")
    return config.model_copy(update={"model": config.model.model_copy(update={"path": str(start)})})


if __name__ == "__main__":
    run_stage("kto", Config, main)
