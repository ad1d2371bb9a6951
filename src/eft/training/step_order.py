"""A run's optimiser steps, from its settings: how many there are, and the samples of each."""

import math
from itertools import islice

from eft.config import TrainingConfig
from eft.errors import UserError
from eft.runs import began_in_format_1
from eft.training.samples import Samples
from eft.training.schedule import endless_batches, epoch_batches, longest_first, within_budget


def order_steps(config: TrainingConfig, train: Samples) -> list[list[int]]:
    def length(row: int) -> int:
        return train.length((row, row))

    settings = config.trainer
    seed = None if settings.get("train_sampling_strategy") == "sequential" else config.seed
    groups = train.by_conversation()
    per_epoch = len(list(epoch_batches(groups, config.batch_size, seed, epoch=0)))
    batches = endless_batches(groups, config.batch_size, seed)
    if settings["max_steps"] > 0:
        steps = list(islice(batches, settings["max_steps"]))
        if config.token_budget and not began_in_format_1(config.out):  # which ignored a budget beside max_steps
            steps = within_budget(steps, train.computed_tokens, config.token_budget)
    elif config.token_budget:
        steps = within_budget(batches, train.computed_tokens, config.token_budget)
    elif settings["num_train_epochs"] > 0:
        steps = list(islice(batches, math.ceil(settings["num_train_epochs"] * per_epoch)))
    else:
        raise UserError("trainer.num_train_epochs or trainer.max_steps must be positive")
    return steps if seed is None else longest_first(steps[:per_epoch], length) + steps[per_epoch:]
