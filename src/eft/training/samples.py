"""Prepared samples as one model's tokens: memory-mapped, and never truncated."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eft.data.prepared import Prepared
from eft.identity import digest_files
from eft.terminal import progress
from eft.training.tokenising import cached_tokens, tokens_key

Pair = tuple[int, int]  # whose prompt and whose reply; they differ only in KTO's estimate of the KL term
# Samples that go through the model as one sequence: the first one's tokens, which begin with each of the others'.
Chain = list[Pair]
NO_TASK = ""  # what an ordinary chat has in the column of tasks


@dataclass(frozen=True)
class Samples:
    """Every sample of a split, and the rows among them that are used."""

    dataset: Any
    key: str
    rows: list[int]
    dropped: Mapping[str, int]

    @classmethod
    def whole_ones(cls, dataset: Any, key: str, wanted: NDArray[np.bool_], max_length: int) -> "Samples":
        """The `wanted` rows, less those that cannot be trained on as they are."""
        every = cls(dataset, key, [], {})
        # A reply that quotes the end-of-turn token would teach the model to stop in the middle.
        checks = {"too_long": every.column("length") <= max_length, "stop_token": every.column("ends_once")}
        dropped = {}
        for reason, fine in checks.items():
            dropped[reason] = int((wanted & ~fine).sum())
            wanted = wanted & fine
        return cls(dataset, key, np.flatnonzero(wanted).tolist(), dropped)

    def column(self, name: str) -> NDArray[Any]:
        return np.asarray(self.dataset.data.column(name))

    @property
    def mostly_thinking(self) -> bool:
        """Whether at least half of the samples from searches have reasoning."""
        from_searches = self.column("task")[self.rows] != NO_TASK
        return bool(self.column("thinking")[self.rows][from_searches].mean() >= 0.5)

    @cached_property
    def _lengths(self) -> tuple[list[int], list[int]]:
        prompts = self.column("prompt_length")
        return prompts.tolist(), (self.column("length") - prompts).tolist()

    @cached_property
    def _conversations(self) -> list[str | None]:
        return list(self.column("conversation"))

    def prompt_length(self, pair: Pair) -> int:
        return self._lengths[0][pair[0]]

    def reply_length(self, pair: Pair) -> int:
        return self._lengths[1][pair[1]]

    def length(self, pair: Pair) -> int:
        return self.prompt_length(pair) + self.reply_length(pair)

    def tokens(self, pair: Pair) -> NDArray[np.int32]:
        first, second = (self.dataset.data.column("input_ids")[row].values.to_numpy() for row in pair)
        return np.concatenate([first[: self.prompt_length(pair)], second[-self.reply_length(pair) :]])

    def by_conversation(self) -> list[list[int]]:
        """The used rows, with those of one conversation together and any other alone."""
        groups: dict[str | int, list[int]] = defaultdict(list)
        for row in self.rows:
            groups[self._conversations[row] or row].append(row)
        return list(groups.values())

    def chains(self, pairs: Iterable[Pair]) -> list[Chain]:
        """The sequences that score these pairs, computing a conversation's history once where its tokens allow.

        They do not if the chat template writes a turn differently once it is past, as when it drops the reasoning.
        """
        groups: dict[str | Pair, list[Pair]] = defaultdict(list)
        for pair in pairs:
            prompt, reply = pair
            conversation = self._conversations[prompt] if prompt == reply else None
            groups[conversation or pair].append(pair)
        return [chain for turns in groups.values() for chain in self._chains_of(turns)]

    def _chains_of(self, turns: list[Pair]) -> list[Chain]:
        chains: list[Chain] = []
        for turn in sorted(turns, key=self.length, reverse=True):
            if chain := next((chain for chain in chains if self._begins_with(chain[0], turn)), None):
                chain.append(turn)
            else:
                chains.append([turn])
        return chains

    def _begins_with(self, longer: Pair, shorter: Pair) -> bool:
        return np.array_equal(self.tokens(longer)[: self.length(shorter)], self.tokens(shorter))

    def chain_length(self, chain: Chain) -> int:
        return self.length(chain[0])

    def chains_of_rows(self, rows: Iterable[int]) -> list[Chain]:
        return self.chains((row, row) for row in rows)

    def computed_tokens(self, rows: Iterable[int]) -> int:
        """How many tokens go through the model for a step of these rows."""
        return sum(map(self.chain_length, self.chains_of_rows(rows)))


def split_key(data: Prepared, stage: str, split: str, tokenizer: Any) -> str:
    return tokens_key(digest_files(data.files(stage, split)), tokenizer)


def load_samples(
    data: Prepared,
    stage: str,
    split: str,
    tokenizer: Any,
    max_length: int,
    tasks: Sequence[str] | None = None,
    where: str | None = None,
) -> Samples:
    total = data.summary["samples"][stage][split]
    wanted = np.array(data.matching(where, stage, split), bool) if where else np.full(total, True)

    def read() -> Iterator[list[dict[str, Any]]]:
        with progress(f"Tokenising {split}", total) as advance:
            for rows in data.rows(stage, split):
                yield rows
                advance(len(rows))

    key = split_key(data, stage, split, tokenizer)
    dataset = cached_tokens(key, read, tokenizer)
    if tasks is not None:
        wanted &= np.isin(np.asarray(dataset.data.column("task")), tasks)
    return Samples.whole_ones(dataset, key, wanted, max_length)
