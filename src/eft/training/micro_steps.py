"""Runs a set of samples through the model, in micro-steps that keep all ranks equally busy."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from eft.models import hardware
from eft.models.loading import recompute_first
from eft.training.plan import TrainingPlan
from eft.training.samples import Chain, Pair, Samples
from eft.training.schedule import deal, padded_size

Loss = Callable[[list[Pair], torch.Tensor], torch.Tensor]  # a micro-batch's share of its batch's loss


class Terminated(Exception):
    """Some rank received SIGTERM."""


@dataclass
class MicroSteps:
    """Computes log-probabilities or a loss over samples that are dealt to the ranks. All must make the same calls."""

    plan: TrainingPlan
    model: Any  # the module itself
    engine: Any  # the same under DeepSpeed's or Accelerate's wrapping
    terminated: Callable[[], bool]

    def __post_init__(self) -> None:
        # Ranks must agree on what to recompute, and each has measured its own free memory.
        available, fixed = hardware.over_ranks([-self.plan.memory.available, self.plan.memory.fixed], largest=True)
        self._memory = replace(self.plan.memory, available=-available, fixed=fixed)

    @torch.no_grad()
    def log_probs(self, samples: Samples, pairs: Sequence[Pair]) -> list[float]:
        """Each reply's log-probability, on every rank."""
        found: dict[Pair, float] = {}
        with _casting_weights_once():
            for batch, log_probs in self._micro_steps(samples, list(dict.fromkeys(pairs))):
                found.update(zip(batch, log_probs.tolist(), strict=True))
        return hardware.over_ranks([found.get(pair, 0.0) for pair in pairs])

    def loss(self, samples: Samples, rows: Sequence[int], share: Loss) -> float:
        """The batch's loss over all ranks. Its gradient is accumulated too, unless gradients are off."""
        placement = self.plan.placement
        total = 0.0
        with _casting_weights_once():
            for batch, log_probs in self._micro_steps(samples, [(row, row) for row in rows]):
                loss = share(batch, log_probs)
                if torch.is_grad_enabled() and placement.sharded:
                    self.engine.backward(loss * placement.ranks)  # ZeRO-3 averages over ranks, and shares add up
                elif torch.is_grad_enabled():
                    loss.backward()
                total += loss.item()  # this waits for the GPU, so it comes last
        return hardware.over_ranks([total])[0]

    def mean_nll(self, samples: Samples, rows: Sequence[int]) -> float:
        """The `loss` that is the mean negative log-likelihood of the reply tokens."""
        reply_tokens = sum(samples.reply_length((row, row)) for row in rows)
        return self.loss(samples, rows, lambda _, log_probs: -log_probs.sum() / reply_tokens)

    def _micro_steps(self, samples: Samples, pairs: Sequence[Pair]) -> Iterator[tuple[list[Pair], torch.Tensor]]:
        config = self.plan.config
        placement = self.plan.placement
        dealt = deal(samples.chains(pairs), samples.chain_length, placement.ranks, placement.micro_batch_tokens)
        for batches in dealt:
            if hardware.over_ranks([float(self.terminated())])[0]:
                raise Terminated
            tokens = max(padded_size(batch, samples.chain_length) for batch in batches)
            recomputation = self._memory.recomputation(tokens, config.recompute)
            recompute_first(self.model, recomputation.layers)
            if placement.sharded:
                self.engine.set_gradient_accumulation_boundary(batches is dealt[-1])
            batch = batches[hardware.rank()]
            by_token = self.engine(*_collate(samples, batch), recomputation.elementwise)
            replies = [by_token[row, _reply(samples, pair)].sum() for row, chain in enumerate(batch) for pair in chain]
            yield [pair for chain in batch for pair in chain], torch.stack(replies) if batch else by_token[:0, 0]


def _casting_weights_once() -> Any:
    """A context that changes no type. Autocast keeps its bf16 copies of the weights until its outermost one ends."""
    return torch.autocast(hardware.device().type, enabled=False)


def _reply(samples: Samples, pair: Pair) -> slice:
    """Where a pair's reply lies among its tokens."""
    return slice(samples.prompt_length(pair), samples.length(pair))


def _collate(samples: Samples, batch: Sequence[Chain]) -> tuple[torch.Tensor, torch.Tensor]:
    """Token ids padded on the right, and which of them are in a reply.

    A rank with no samples gets a filler, whose result is dropped: under ZeRO-3 it must still take part.
    """
    shape = (len(batch), max(map(samples.chain_length, batch))) if batch else (1, 2)
    ids = np.zeros(shape, np.int64)
    in_reply = np.full(shape, not batch)
    for row, chain in enumerate(batch):
        ids[row, : samples.chain_length(chain)] = samples.tokens(chain[0])
        for pair in chain:
            in_reply[row, _reply(samples, pair)] = True
    return torch.from_numpy(ids).to(hardware.device()), torch.from_numpy(in_reply).to(hardware.device())
