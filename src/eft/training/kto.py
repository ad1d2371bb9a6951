"""KTO (Ethayarajh et al., 2024) with TRL's objective, no second model, and one KL estimate per step."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

import torch
from trl import KTOConfig, KTOTrainer

from eft.models import hardware
from eft.training.job import Job
from eft.training.reference import reference_log_probs
from eft.training.samples import Pair, Samples
from eft.training.schedule import mismatched
from eft.training.trainer import StepTrainer


def class_weights(desirable: Sequence[bool]) -> tuple[float, float]:
    """Weights that give Imp and Reg equal totals, and average 1 over the data."""
    good, bad = sum(desirable), len(desirable) - sum(desirable)
    return (len(desirable) / (2 * good), len(desirable) / (2 * bad)) if good and bad else (1.0, 1.0)


class ReplyKTOTrainer(StepTrainer, KTOTrainer):
    def __init__(self, job: Job, args: Any, kl_pairs: int) -> None:
        self.kl_pairs = kl_pairs
        super().__init__(job, args)

    @staticmethod
    def arguments(job: Job) -> Any:
        counted = class_weights(job.train.column("desirable")[job.train.rows].tolist())
        keys = ("desirable_weight", "undesirable_weight")
        weights = {key: job.config.trainer[key] or default for key, default in zip(keys, counted, strict=True)}
        # These satisfy TRL's checks and keep it from loading a reference model. Our passes use none of them.
        unused = {"per_device_train_batch_size": 2, "train_sampling_strategy": "sequential"}
        return job.arguments(KTOConfig, precompute_ref_log_probs=True, **weights, **unused)

    def before_first_step(self) -> None:
        job = self.job
        batches = [(job.train, rows) for rows in job.steps] + [(job.validation, job.validation.rows)]
        groups = [
            (samples, pairs)
            for samples, rows in batches
            if rows
            for pairs in ([(row, row) for row in rows], mismatched(rows, samples.rows, self.kl_pairs))
        ]
        self.reference = reference_log_probs(self.passes, groups, untrained=self.state.global_step == 0)

    def batch_metrics(self, samples: Samples, rows: Sequence[int]) -> dict[str, float]:
        args, reference, desirable = self.args, self.reference[samples.key], samples.column("desirable")
        pairs = mismatched(rows, samples.rows, self.kl_pairs)
        log_probs = self.passes.log_probs(samples, pairs)
        kl = max(fmean(value - reference[pair] for pair, value in zip(pairs, log_probs, strict=True)), 0.0)
        rewards = {True: 0.0, False: 0.0}

        def share(batch: list[Pair], log_probs: torch.Tensor) -> torch.Tensor:
            labels = [bool(desirable[row]) for row, _ in batch]
            good = torch.tensor(labels, dtype=torch.bool, device=log_probs.device)
            ratios = log_probs - log_probs.new_tensor([reference[pair] for pair in batch])
            for label, ratio in zip(labels, ratios.tolist(), strict=True):
                rewards[label] += args.beta * ratio
            values = torch.sigmoid(args.beta * torch.where(good, ratios - kl, kl - ratios))
            return (torch.where(good, args.desirable_weight, args.undesirable_weight) * (1 - values)).sum() / len(rows)

        loss, good = self.passes.loss(samples, rows, share), int(desirable[rows].sum())
        mean_weight = (good * args.desirable_weight + (len(rows) - good) * args.undesirable_weight) / len(rows)
        # Logged per unit of class weight, so that it starts at 0.5 whatever the batch's mix of labels.
        metrics = {"loss": loss / mean_weight, "kl": kl}
        totals = hardware.over_ranks([rewards[True], rewards[False]])
        for name, total, count in zip(("imp", "reg"), totals, (good, len(rows) - good), strict=True):
            if count:
                metrics[f"reward_{name}"] = total / count
        return metrics

    def _prepare_dataset(self, dataset: Any, *_: Any) -> Any:
        return dataset

    def _precompute_ref_logps(self, dataset: Any, *_: Any) -> Any:
        return dataset  # TRL's cache hashes empty shards under ZeRO-3; see `before_first_step`
