"""The second pass: writes the chosen samples as Parquet, in TRL's conversational prompt-completion form."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from itertools import accumulate, pairwise
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from eft.data.scan import Entry
from eft.data.selection import group

_SHARD_BYTES = 128 << 20
_ROW_GROUP_BYTES = 8 << 20


def plan_shards(entries: Sequence[Entry]) -> Iterator[tuple[str, list[Entry]]]:
    for split, members in group(entries, lambda entry: entry.split).items():
        for number, shard in enumerate(_by_size(members, _SHARD_BYTES)):
            yield f"{split}-{number:05}.parquet", shard


def write_shard(folder: Path, name: str, entries: list[Entry], labels: Mapping[str, Sequence[str]]) -> None:
    """Write `folder/<stage>/name` for each stage that has samples among `entries`."""
    for stage, wanted in labels.items():
        with ExitStack() as stack:
            writer = None
            for batch in _by_size([entry for entry in entries if entry.label in wanted], _ROW_GROUP_BYTES):
                table = _table(batch, labelled=stage == "kto")
                if writer is None:
                    (folder / stage).mkdir(exist_ok=True)
                    options = {"compression": "lz4", "use_dictionary": False, "write_statistics": False}
                    writer = stack.enter_context(pq.ParquetWriter(folder / stage / name, table.schema, **options))
                writer.write_table(table)


def _by_size(entries: Sequence[Entry], limit: int) -> list[list[Entry]]:
    batches: dict[int, list[Entry]] = {}
    for entry, start in zip(entries, accumulate((sum(e.sizes) for e in entries), initial=0), strict=False):
        batches.setdefault(start // limit, []).append(entry)
    return list(batches.values())


def _table(entries: list[Entry], labelled: bool) -> pa.Table:
    systems, users, reasonings, answers = zip(*map(_texts, entries), strict=True)
    # A template adds its own system prompt only where there is none, so an empty one is left out.
    prompts = [
        [("system", system), ("user", user)] if system else [("user", user)]
        for system, user in zip(systems, users, strict=True)
    ]
    roles, contents = zip(*(turn for prompt in prompts for turn in prompt), strict=True)
    turns = pa.StructArray.from_arrays([pa.array(roles), _strings(contents)], ["role", "content"])
    replies = pa.StructArray.from_arrays(
        [pa.array(["assistant"] * len(entries)), _strings(answers), _strings(reasonings)],
        ["role", "content", "reasoning_content"],
    )
    columns = {
        "prompt": pa.ListArray.from_arrays(list(accumulate(map(len, prompts), initial=0)), turns),
        "completion": pa.ListArray.from_arrays(list(range(len(entries) + 1)), replies),
        "task": [entry.task for entry in entries],
        "chat_template_kwargs": [{"enable_thinking": bool(reasoning)} for reasoning in reasonings],
    }
    return pa.table(columns | ({"label": [entry.label == "imp" for entry in entries]} if labelled else {}))


def _texts(entry: Entry) -> list[bytes]:
    descriptor = os.open(entry.spill, os.O_RDONLY)
    try:
        bounds = pairwise(accumulate(entry.sizes, initial=entry.offset))
        return [os.pread(descriptor, end - start, start) for start, end in bounds]
    finally:
        os.close(descriptor)


def _strings(texts: Sequence[bytes]) -> pa.Array:
    return pa.array(texts, pa.binary()).view(pa.string())  # they are UTF-8 already
