"""Which samples make up each optimiser step, and how a step is dealt to the ranks.

The steps do not depend on the number of ranks, so neither does the gradient.
"""

import math
from collections.abc import Callable, Sequence
from itertools import count, islice
from typing import TypeVar

import numpy as np

Item = TypeVar("Item")

_MAX_PADDING = 1.1


def plan_steps(
    rows: Sequence[int], length: Callable[[int], int], batch_size: int, steps: int, seed: int | None
) -> list[list[int]]:
    """`steps` global batches, over as many epochs as that takes. With no seed, the rows stay in order."""

    def epoch(number: int) -> list[list[int]]:
        order = (
            list(rows) if seed is None else np.random.default_rng([seed, number]).permutation(rows).tolist()
        )
        return [order[start : start + batch_size] for start in range(0, len(order), batch_size)]

    batches = list(islice((batch for number in count() for batch in epoch(number)), steps))
    if seed is not None:
        # If memory is short, fail in the first minutes: the longest samples go first. The optimiser's state
        # exists only after one step, hence two.
        first_epoch = math.ceil(len(rows) / batch_size)
        longest = sorted(range(min(first_epoch, steps)), key=lambda step: -max(map(length, batches[step])))[
            :2
        ]
        batches = [batches[step] for step in longest] + [
            b for step, b in enumerate(batches) if step not in longest
        ]
    return batches


def deal(
    items: Sequence[Item], length: Callable[[Item], int], ranks: int, max_tokens: int
) -> list[list[list[Item]]]:
    """Micro-steps, each with one micro-batch per rank. A micro-batch is empty where none is left for a rank.

    Under ZeRO-3 all ranks wait for the slowest in every micro-step, so micro-batches of like size go together.
    A long sample is alone in its micro-batch, unpadded. Short ones share one if they are nearly as long.
    """
    limit = min(max_tokens, sum(map(length, items)) * _MAX_PADDING / ranks)
    batches: list[list[Item]] = []
    for item in sorted(items, key=length, reverse=True):
        joined = [*batches[-1], item] if batches else []
        if joined and padded_size(joined, length) <= min(limit, _MAX_PADDING * sum(map(length, joined))):
            batches[-1] = joined
        else:
            batches.append([item])
    batches.sort(key=lambda batch: padded_size(batch, length), reverse=True)
    batches += [[] for _ in range(-len(batches) % ranks)]
    return [batches[start : start + ranks] for start in range(0, len(batches), ranks)]


def padded_size(batch: Sequence[Item], length: Callable[[Item], int]) -> int:
    return len(batch) * max(map(length, batch), default=0)


def mismatched(batch: Sequence[int], rows: Sequence[int], pairs: int) -> list[tuple[int, int]]:
    """For KTO's KL term: the batch's first prompts, each with its neighbour's reply, as TRL pairs them."""
    chosen = list(batch[: max(pairs, 2)])
    if len(chosen) == 1:
        return [(chosen[0], rows[rows.index(chosen[0]) - 1])]
    return [(row, chosen[place - 1]) for place, row in enumerate(chosen)][:pairs]
