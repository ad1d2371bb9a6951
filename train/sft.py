"""Full-parameter supervised fine-tuning on the improving samples.

accelerate launch train/sft.py model=qwen3.5-9b
"""

from eft.cli import run_stage
from eft.config import Training
from eft.data.prepared import Prepared
from eft.runs import Upcoming
from eft.terminal import say
from eft.training.preflight import check_training, is_trained


def main(config: Training) -> None:
    data = Prepared.open(config.data)
    data.files("sft", "train")
    if is_trained("sft", config):
        say(f"The model is in {config.out / 'model'}")
        return

    # These take seconds to import, so a mistake above is reported first.
    from eft.training.estimate import announce
    from eft.training.job import Job
    from eft.training.sft import ReplySFTTrainer

    # Tokenise, drop what is too long, fix the order of the steps, and work out the memory.
    job = Job.plan("sft", config, data)
    announce(job)
    if config.dry_run:
        return

    # With more than one rank this sets up ZeRO-3, so that the weights are sharded as they load.
    arguments = ReplySFTTrainer.arguments(job)
    with job.output() as unfinished:
        if unfinished:
            ReplySFTTrainer(job, arguments).fit()
    say(f"The model is in {config.out / 'model'}")


def check(config: Training, upcoming: Upcoming) -> bool:
    return check_training("sft", config, upcoming)


if __name__ == "__main__":
    run_stage("sft", Training, main)
