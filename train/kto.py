"""KTO from the SFT checkpoint: Imp samples are desirable and Reg samples undesirable.

accelerate launch train/kto.py model=qwen3.5-9b
"""

from pydantic import PositiveInt

from eft.cli import run_stage
from eft.config import Training, UserPath
from eft.data.prepared import Prepared
from eft.errors import UserError
from eft.runs import NOTHING_UPCOMING, Upcoming
from eft.terminal import say
from eft.training.preflight import check_training, is_trained


class Config(Training):
    kl_pairs: PositiveInt
    sft_out: UserPath


def main(config: Config) -> None:
    data = Prepared.open(config.data)
    data.files("kto", "train")
    config = from_the_sft_checkpoint(config, NOTHING_UPCOMING)
    if is_trained("kto", config):
        say(f"The model is in {config.out / 'model'}")
        return

    from eft.training.estimate import announce
    from eft.training.job import Job
    from eft.training.kto import ReplyKTOTrainer

    job = Job.plan("kto", config, data)
    announce(job)
    if config.dry_run:
        return

    arguments = ReplyKTOTrainer.arguments(job)
    say(f"Class weights: Imp {arguments.desirable_weight:.3g}, Reg {arguments.undesirable_weight:.3g}.")
    with job.output() as unfinished:
        if unfinished:
            ReplyKTOTrainer(job, arguments, config.kl_pairs).fit()
    say(f"The model is in {config.out / 'model'}")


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
