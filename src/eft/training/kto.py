"""What KTO needs around its loss: reference log-probabilities, an estimate of the KL term, and class weights."""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

import torch
from trl import KTOConfig
from trl.trainer.utils import disable_dropout_in_model

from eft.models import hardware
from eft.terminal import say
from eft.training.micro_steps import MicroSteps
from eft.training.plan import TrainingPlan
from eft.training.reference import reference_log_probs
from eft.training.samples import Pair, Samples
from eft.training.schedule import mismatched

# Each sample's loss, from its log-ratio to the reference, whether it is desirable, the KL term, and TRL's config.
SampleLosses = Callable[[torch.Tensor, torch.Tensor, float, Any], torch.Tensor]


def class_weights(desirable: Sequence[bool]) -> tuple[float, float]:
    """Weights that give Imp and Reg equal totals, and average 1 over the data."""
    good = sum(desirable)
    bad = len(desirable) - good
    if not (good and bad):
        return 1.0, 1.0
    return len(desirable) / (2 * good), len(desirable) / (2 * bad)


def kto_arguments(plan: TrainingPlan) -> Any:
    """TRL's config, with class weights from the data's counts unless the user has set them."""
    good, bad = class_weights(plan.train.column("desirable")[plan.train.rows].tolist())
    good = plan.config.trainer["desirable_weight"] or good
    bad = plan.config.trainer["undesirable_weight"] or bad
    arguments = plan.arguments(KTOConfig, desirable_weight=good, undesirable_weight=bad)
    say(f"Class weights: Imp {good:.3g}, Reg {bad:.3g}.")
    return arguments


class KTOLoss:
    """KTO (Ethayarajh et al., 2024) as TRL defines it, with no second model and one KL estimate per step."""

    def __init__(self, sample_losses: SampleLosses, arguments: Any, kl_pairs: int) -> None:
        self._sample_losses = sample_losses
        self._arguments = arguments
        self._kl_pairs = kl_pairs
        self._reference: dict[str, dict[Pair, float]] = {}

    def prepare(self, micro_steps: MicroSteps, untrained: bool) -> None:
        """Score every pair that training will meet with the model as it is, or read those scores back on a resume."""
        if self._arguments.disable_dropout:
            disable_dropout_in_model(micro_steps.model)
        plan = micro_steps.plan
        batches = [(plan.train, rows) for rows in plan.steps]
        if plan.validation.rows:
            batches.append((plan.validation, plan.validation.rows))
        groups = []
        for samples, rows in batches:
            groups.append((samples, [(row, row) for row in rows]))
            groups.append((samples, mismatched(rows, samples.rows, self._kl_pairs)))
        self._reference = reference_log_probs(micro_steps, groups, untrained)

    def __call__(self, micro_steps: MicroSteps, samples: Samples, rows: Sequence[int]) -> dict[str, float]:
        arguments = self._arguments
        reference = self._reference[samples.key]
        desirable = samples.column("desirable")
        pairs = mismatched(rows, samples.rows, self._kl_pairs)
        log_probs = micro_steps.log_probs(samples, pairs)
        kl = max(fmean(value - reference[pair] for pair, value in zip(pairs, log_probs, strict=True)), 0.0)
        rewards = {True: 0.0, False: 0.0}  # summed by whether a sample is desirable

        def share_of_the_loss(batch: list[Pair], log_probs: torch.Tensor) -> torch.Tensor:
            labels = [bool(desirable[row]) for row, _ in batch]
            log_ratios = log_probs - log_probs.new_tensor([reference[pair] for pair in batch])
            for label, log_ratio in zip(labels, log_ratios.tolist(), strict=True):
                rewards[label] += arguments.beta * log_ratio
            is_desirable = torch.tensor(labels, dtype=torch.bool, device=log_probs.device)
            return self._sample_losses(log_ratios, is_desirable, kl, arguments).sum() / len(rows)

        loss = micro_steps.loss(samples, rows, share_of_the_loss)
        good = int(desirable[rows].sum())
        bad = len(rows) - good
        mean_weight = (good * arguments.desirable_weight + bad * arguments.undesirable_weight) / len(rows)
        # Logged per unit of class weight, so that it starts at 0.5 whatever the batch's mix of labels.
        metrics = {"loss": loss / mean_weight, "kl": kl}
        good_reward, bad_reward = hardware.over_ranks([rewards[True], rewards[False]])
        if good:
            metrics["reward_imp"] = good_reward / good
        if bad:
            metrics["reward_reg"] = bad_reward / bad
        return metrics
