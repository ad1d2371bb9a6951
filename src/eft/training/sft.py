"""Supervised fine-tuning: the mean negative log-likelihood of the batch's reply tokens."""

from collections.abc import Sequence
from typing import Any

from trl import SFTConfig, SFTTrainer

from eft.training.job import Job
from eft.training.samples import Samples
from eft.training.trainer import StepTrainer


class ReplySFTTrainer(StepTrainer, SFTTrainer):
    @staticmethod
    def arguments(job: Job) -> Any:
        return job.arguments(SFTConfig, dataset_kwargs={"skip_prepare_dataset": True})

    def batch_metrics(self, samples: Samples, rows: Sequence[int]) -> dict[str, float]:
        tokens = sum(samples.reply_length((row, row)) for row in rows)
        return {"loss": self.passes.loss(samples, rows, lambda batch, log_probs: -log_probs.sum() / tokens)}
