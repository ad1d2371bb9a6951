"""The last pass: writes the chosen samples as Parquet, in TRL's conversational prompt-completion form."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from itertools import accumulate, cycle
from operator import attrgetter
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from eft.data.entries import Entry, group
from eft.data.where import COLUMNS

_SHARD_BYTES = 128 << 20
_ROW_GROUP_BYTES = 8 << 20
_TYPES = {int: pa.int64(), float: pa.float64(), bool: pa.bool_()}
# The columns that are not an entry's field of the same name.
_FIELDS = {"run": "run_name", "conversation": "conversation_name"}
described = attrgetter(*(_FIELDS.get(name, name) for name in COLUMNS))  # an entry's values, in the order of COLUMNS


def plan_shards(entries: Sequence[Entry]) -> Iterator[tuple[str, list[Entry]]]:
    for split, members in group(entries, lambda entry: entry.split).items():
        for number, shard in enumerate(_by_size(members, _SHARD_BYTES)):
            yield f"{split}-{number:05}.parquet", shard


def write_shard(folder: Path, name: str, entries: list[Entry], outcomes: Mapping[str, Sequence[str]]) -> None:
    """Write `folder/<stage>/name` for each stage that has samples among `entries`."""
    for stage, wanted in outcomes.items():
        with ExitStack() as stack:
            writer = None
            for batch in _by_size([entry for entry in entries if entry.outcome in wanted], _ROW_GROUP_BYTES):
                table = _table(batch, labelled=stage == "kto")
                if writer is None:
                    (folder / stage).mkdir(exist_ok=True)
                    options = {"compression": "lz4", "use_dictionary": False, "write_statistics": False}
                    writer = stack.enter_context(pq.ParquetWriter(folder / stage / name, table.schema, **options))
                writer.write_table(table)


def keep_earlier_shards(staging: Path, out: Path, patterns: Sequence[str]) -> bool:
    """Put an earlier eft's files in place of the new ones, if they hold the same samples in fewer columns.

    A training run knows its data by the files' bytes, and must still resume after the data is prepared again.
    """
    old, new = (
        sorted(path.relative_to(folder) for pattern in patterns for path in folder.glob(pattern))
        for folder in (out, staging)
    )
    if old != new or not all(_same_in_fewer_columns(out / name, staging / name) for name in old):
        return False
    for name in old:
        shutil.copyfile(out / name, staging / name)
    return True


def _same_in_fewer_columns(old: Path, new: Path) -> bool:
    try:
        columns = pq.read_schema(old).names
        if not set(columns) < set(pq.read_schema(new).names):
            return False
        return bool(pq.ParquetFile(old).read().equals(pq.ParquetFile(new).read(columns=columns)))
    except (pa.ArrowException, OSError):  # it is damaged, and this command is the remedy
        return False


def _by_size(entries: Sequence[Entry], limit: int) -> list[list[Entry]]:
    batches: dict[int, list[Entry]] = {}
    for entry, start in zip(entries, accumulate((sum(e.text.sizes) for e in entries), initial=0), strict=False):
        batches.setdefault(start // limit, []).append(entry)
    return list(batches.values())


def _table(entries: list[Entry], labelled: bool) -> pa.Table:
    samples = [entry.text.read() for entry in entries]
    prompts = [_messages(texts[:-2]) for texts in samples]
    reasonings = [texts[-2] for texts in samples]
    answers = [texts[-1] for texts in samples]
    roles, contents = zip(*(turn for prompt in prompts for turn in prompt), strict=True)
    turns = pa.StructArray.from_arrays([pa.array(roles), _strings(contents)], ["role", "content"])
    replies = pa.StructArray.from_arrays(
        [pa.array(["assistant"] * len(entries)), _strings(answers), _strings(reasonings)],
        ["role", "content", "reasoning_content"],
    )
    columns = {
        "prompt": pa.ListArray.from_arrays(list(accumulate(map(len, prompts), initial=0)), turns),
        "completion": pa.ListArray.from_arrays(list(range(len(entries) + 1)), replies),
        "chat_template_kwargs": [{"enable_thinking": bool(reasoning)} for reasoning in reasonings],
    }
    for name, values in zip(COLUMNS, zip(*map(described, entries), strict=True), strict=True):
        if COLUMNS[name] is str:  # an id or a folder's name need not be valid Unicode
            columns[name] = _strings([None if text is None else text.encode(errors="replace") for text in values])
        else:
            columns[name] = pa.array(values, _TYPES[COLUMNS[name]])
    if labelled:
        columns["label"] = [entry.outcome == "imp" for entry in entries]
    return pa.table(columns)


def _messages(prompt: Sequence[bytes]) -> list[tuple[str, bytes]]:
    """A template adds its own system prompt only where there is none, so an empty one is left out."""
    system, *others = prompt
    turns = list(zip(cycle(["user", "assistant"]), others, strict=False))
    return [("system", system), *turns] if system else turns


def _strings(texts: Sequence[bytes | None]) -> pa.Array:
    return pa.array(texts, pa.binary()).view(pa.string())  # they are UTF-8 already
