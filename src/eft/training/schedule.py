"""Which samples make up each optimiser step, and how a step is dealt to the ranks.

The steps do not depend on the number of ranks, so neither does the gradient.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import batched, count

import numpy as np

from eft.interleaving import in_turn

MICRO_BATCH_TOKENS = {"cuda": 4096, "cpu": 1024}  # enough to fill a GPU; on the CPU more runs slower
_MAX_PADDING = 1.1


def epoch_batches(groups: Sequence[list[int]], batch_size: int, seed: int | None, epoch: int) -> Iterator[list[int]]:
    """One epoch's global batches. With no seed, the groups of rows stay in order.

    A group, such as the turns of a conversation, is never divided, so a batch may have more than `batch_size` rows.
    A batch takes its groups' rows in turn, so that neighbours in it are unrelated, as KTO assumes.
    """
    order = range(len(groups)) if seed is None else np.random.default_rng([seed, epoch]).permutation(len(groups))
    batch: list[list[int]] = []
    size = 0
    for place in order:
        batch.append(groups[place])
        size += len(groups[place])
        if size >= batch_size:
            yield in_turn(batch)
            batch = []
            size = 0
    if batch:
        yield in_turn(batch)


def endless_batches(groups: Sequence[list[int]], batch_size: int, seed: int | None) -> Iterator[list[int]]:
    for epoch in count():
        yield from epoch_batches(groups, batch_size, seed, epoch)


def within_budget(batches: Iterable[list[int]], cost: Callable[[list[int]], int], tokens: int) -> list[list[int]]:
    """The first batches, up to the one that reaches `tokens`."""
    steps = []
    for batch in batches:
        steps.append(batch)
        tokens -= cost(batch)
        if tokens <= 0:
            break
    return steps


def longest_first(batches: list[list[int]], length: Callable[[int], int]) -> list[list[int]]:
    """Move the two batches with the longest samples to the front, so that a lack of memory shows at once.

    It takes two, because the optimiser's state appears only after the first step.
    """
    first = sorted(range(len(batches)), key=lambda step: -max(map(length, batches[step])))[:2]
    return [batches[step] for step in first] + [batch for step, batch in enumerate(batches) if step not in first]


def deal[Item](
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
    return [list(micro_step) for micro_step in batched(batches, ranks)]


def padded_size[Item](batch: Sequence[Item], length: Callable[[Item], int]) -> int:
    return len(batch) * max(map(length, batch), default=0)


def mismatched(batch: Sequence[int], rows: Sequence[int], pairs: int) -> list[tuple[int, int]]:
    """For KTO's KL term: the batch's first prompts, each with its neighbour's reply, as TRL pairs them."""
    chosen = list(batch[: max(pairs, 2)])
    if len(chosen) == 1:
        return [(chosen[0], rows[rows.index(chosen[0]) - 1])]
    return [(row, chosen[place - 1]) for place, row in enumerate(chosen)][:pairs]
