"""Full-parameter supervised fine-tuning on the improving samples.

accelerate launch train/sft.py model=qwen3.5-9b
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from eft.cli import run_stage
from eft.config import TrainingConfig
from eft.data.prepared import Prepared
from eft.models import claim_device
from eft.runs import Upcoming
from eft.terminal import say
from eft.training.preflight import check_training, is_trained

if TYPE_CHECKING:
    from eft.training.micro_steps import MicroSteps
    from eft.training.samples import Samples


def sft_loss(micro_steps: "MicroSteps", samples: "Samples", rows: Sequence[int]) -> dict[str, float]:
    """The mean negative log-likelihood of a batch's reply tokens."""
    reply_tokens = sum(samples.reply_length((row, row)) for row in rows)
    return {"loss": micro_steps.loss(samples, rows, lambda micro_batch, log_probs: -log_probs.sum() / reply_tokens)}


def main(config: TrainingConfig) -> None:
    data = Prepared.open(config.data, needs="sft")
    if not is_trained("sft", config):
        train(config, data)
    if not config.dry_run:
        say(f"The model is in {config.out / 'model'}")


def train(config: TrainingConfig, data: Prepared) -> None:
    claim_device()
    # These take seconds to import, so a mistake in the config is reported first.
    from trl import SFTConfig

    from eft.training.forecast import announce
    from eft.training.plan import TrainingPlan
    from eft.training.trainer import StepTrainer

    # Tokenise, drop what is too long, fix the order of the steps, and work out the memory.
    plan = TrainingPlan.make("sft", config, data)
    announce(plan)
    if config.dry_run:
        return

    # With more than one rank this sets up ZeRO-3, so that the weights are sharded as they load.
    arguments = plan.arguments(SFTConfig)
    with plan.output() as unfinished:
        if unfinished:
            model = plan.load_model()
            trainer = StepTrainer(model, arguments, plan, loss=sft_loss)
            trainer.fit()


def check(config: TrainingConfig, upcoming: Upcoming) -> bool:
    return check_training("sft", config, upcoming)


if __name__ == "__main__":
    run_stage("sft", TrainingConfig, main)
