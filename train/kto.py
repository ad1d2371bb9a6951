"""KTO from the SFT checkpoint: Imp samples are desirable and Reg samples undesirable.

accelerate launch train/kto.py model=qwen3.5-9b
"""

from pydantic import PositiveInt

from eft.cli import run_stage
from eft.config import Training, UserPath
from eft.data.prepared import Prepared
from eft.errors import UserError
from eft.terminal import say


class Config(Training):
    kl_pairs: PositiveInt
    sft_out: UserPath


def main(config: Config) -> None:
    data = Prepared.open(config.data)
    data.files("kto", "train")
    if config.model.path is None:
        start = config.sft_out / "model"
        if not start.is_dir():
            raise UserError(
                f"no SFT checkpoint in {start}; run `eft sft model={config.model.name}`, or set model.path="
            )
        config = config.model_copy(update={"model": config.model.model_copy(update={"path": str(start)})})

    from eft.training.estimate import announce
    from eft.training.job import Job
    from eft.training.kto import ReplyKTOTrainer

    job = Job.plan("kto", config, data, ReplyKTOTrainer.config_class)
    announce(job)
    if config.dry_run:
        return

    arguments = ReplyKTOTrainer.arguments(job)
    say(f"Class weights: Imp {arguments.desirable_weight:.3g}, Reg {arguments.undesirable_weight:.3g}.")
    with job.output() as unfinished:
        if unfinished:
            ReplyKTOTrainer(job, arguments, config.kl_pairs).fit()
    say(f"The model is in {config.out / 'model'}")


if __name__ == "__main__":
    run_stage("kto", Config, main)
