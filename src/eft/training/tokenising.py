"""Turns rows of chat messages into one model's tokens, in a cache on disk."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
from datasets import Dataset
from filelock import FileLock

from eft.identity import digest
from eft.machine import cache_dir
from eft.models.chat import end_of_turn, has_no_end, original_template, split_sample

Batches = Iterable[Sequence[Mapping[str, Any]]]  # of rows in the form that `eft prepare` writes

_COLUMNS_IN_FORMAT_1 = {
    "input_ids": pa.list_(pa.int32()),
    "length": pa.int64(),
    "prompt_length": pa.int64(),
    "task": pa.string(),
    "desirable": pa.bool_(),
    "thinking": pa.bool_(),
    "ends_once": pa.bool_(),
}
_SCHEMA = pa.schema(_COLUMNS_IN_FORMAT_1 | {"conversation": pa.string()})


def tokens_key(content: str, tokenizer: Any) -> str:
    """A hash of everything that some rows' tokens depend on. Stored runs know their samples by it."""
    vocabulary = tokenizer.backend_tokenizer.to_str()
    return digest(content, vocabulary, original_template(tokenizer), list(_COLUMNS_IN_FORMAT_1))


def cached_tokens(key: str, read: Callable[[], Batches], tokenizer: Any) -> Any:
    """The tokens of the rows that `read` gives, as a memory-mapped dataset."""
    path = cache_dir("tokens") / f"{digest(key, _SCHEMA.names)}.arrow"
    with FileLock(f"{path}.lock"):  # one rank tokenises and the others wait
        if not path.exists():
            _tokenise(read(), tokenizer, path.with_suffix(".partial"))
            path.with_suffix(".partial").rename(path)
    return Dataset.from_file(str(path))


def _tokenise(batches: Batches, tokenizer: Any, path: Path) -> None:
    stop = end_of_turn(tokenizer)
    encode = tokenizer.backend_tokenizer.encode_batch_fast
    tokenizer.backend_tokenizer.no_truncation()  # a tokenizer.json can ask for either
    tokenizer.backend_tokenizer.no_padding()
    with pa.ipc.new_stream(str(path), _SCHEMA) as writer:
        for rows in batches:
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
                    "ends_once": bool(reply) and reply.count(stop) == (0 if has_no_end(row) else 1),
                    "conversation": row.get("conversation"),
                }
                for row, prompt, reply in zip(rows, ids[::2], ids[1::2], strict=True)
            ]
            writer.write_batch(pa.RecordBatch.from_pylist(records, _SCHEMA))
