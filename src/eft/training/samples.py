"""Prepared samples as one model's tokens: cached on disk, memory-mapped, and never truncated."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from datasets import Dataset
from filelock import FileLock
from numpy.typing import NDArray

from eft.data.prepared import Prepared
from eft.identity import digest, digest_files
from eft.machine import cache_dir
from eft.models.chat import end_of_turn, original_template, split_sample
from eft.terminal import progress

Pair = tuple[int, int]  # whose prompt and whose reply; they differ only in KTO's estimate of the KL term

_SCHEMA = pa.schema(
    {
        "input_ids": pa.list_(pa.int32()),
        "length": pa.int64(),
        "prompt_length": pa.int64(),
        "task": pa.string(),
        "desirable": pa.bool_(),
        "thinking": pa.bool_(),
        "ends_once": pa.bool_(),
    }
)


@dataclass(frozen=True)
class Samples:
    """Every sample of a split, and the rows among them that are used."""

    dataset: Any
    key: str
    rows: list[int]
    dropped: Mapping[str, int]

    def column(self, name: str) -> NDArray[Any]:
        return np.asarray(self.dataset.data.column(name))

    @property
    def mostly_thinking(self) -> bool:
        return bool(self.column("thinking")[self.rows].mean() >= 0.5)

    @cached_property
    def _lengths(self) -> tuple[list[int], list[int]]:
        prompts = self.column("prompt_length")
        return prompts.tolist(), (self.column("length") - prompts).tolist()

    def prompt_length(self, pair: Pair) -> int:
        return self._lengths[0][pair[0]]

    def reply_length(self, pair: Pair) -> int:
        return self._lengths[1][pair[1]]

    def length(self, pair: Pair) -> int:
        return self.prompt_length(pair) + self.reply_length(pair)

    def tokens(self, pair: Pair) -> NDArray[np.int32]:
        first, second = (self.dataset.data.column("input_ids")[row].values.to_numpy() for row in pair)
        return np.concatenate([first[: self.prompt_length(pair)], second[-self.reply_length(pair) :]])


def tokens_key(data: Prepared, stage: str, split: str, tokenizer: Any) -> str:
    """A hash of everything that a split's tokens depend on."""
    vocabulary = tokenizer.backend_tokenizer.to_str()
    return digest(digest_files(data.files(stage, split)), vocabulary, original_template(tokenizer), _SCHEMA.names)


def load_samples(
    data: Prepared, stage: str, split: str, tokenizer: Any, max_length: int, tasks: Sequence[str] | None = None
) -> Samples:
    key = tokens_key(data, stage, split, tokenizer)
    path = cache_dir("tokens") / f"{key}.arrow"
    with FileLock(f"{path}.lock"):  # one rank tokenises and the others wait
        if not path.exists():
            _tokenise(data, stage, split, tokenizer, path.with_suffix(".partial"))
            path.with_suffix(".partial").rename(path)
    every = Samples(Dataset.from_file(str(path)), key, [], {})
    keep = np.full(len(every.dataset), True) if tasks is None else np.isin(every.column("task"), tasks)
    # A reply that quotes the end-of-turn token would teach the model to stop in the middle.
    dropped = {}
    for reason, fine in (("too_long", every.column("length") <= max_length), ("stop_token", every.column("ends_once"))):
        dropped[reason] = int((keep & ~fine).sum())
        keep &= fine
    return Samples(every.dataset, key, np.flatnonzero(keep).tolist(), dropped)


def _tokenise(data: Prepared, stage: str, split: str, tokenizer: Any, path: Path) -> None:
    stop = end_of_turn(tokenizer)
    encode = tokenizer.backend_tokenizer.encode_batch_fast
    tokenizer.backend_tokenizer.no_truncation()  # a tokenizer.json can ask for either
    tokenizer.backend_tokenizer.no_padding()
    total = data.summary["samples"][stage][split]
    with pa.ipc.new_stream(str(path), _SCHEMA) as writer, progress(f"Tokenising {split}", total) as advance:
        for rows in data.rows(stage, split):
            texts = [text for row in rows for text in split_sample(tokenizer, row)]
            ids = [encoding.ids for encoding in encode(texts, add_special_tokens=False)]
            records = [
                {
                    "input_ids": prompt + reply,
                    "length": len(prompt) + len(reply),
                    "prompt_length": len(prompt),
                    "task": row["task"],
                    "desirable": row.get("label", True),
                    "thinking": row["chat_template_kwargs"]["enable_thinking"],
                    "ends_once": reply.count(stop) == 1,
                }
                for row, prompt, reply in zip(rows, ids[::2], ids[1::2], strict=True)
            ]
            writer.write_batch(pa.RecordBatch.from_pylist(records, _SCHEMA))
            advance(len(rows))
