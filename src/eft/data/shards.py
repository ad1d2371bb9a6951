"""The last pass: writes the chosen samples as Parquet, in TRL's conversational prompt-completion form."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from itertools import accumulate, cycle
from operator import attrgetter
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from eft.data.columns import column, lists, strings, structs
from eft.data.entries import Entry, group
from eft.data.where import COLUMNS

_SHARD_BYTES = 128 << 20
_ROW_GROUP_BYTES = 8 << 20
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
    turns = structs(role=column(roles, str), content=strings(contents))
    replies = structs(
        role=column(["assistant"] * len(entries), str), content=strings(answers), reasoning_content=strings(reasonings)
    )
    columns = {
        "prompt": lists(turns, [len(prompt) for prompt in prompts]),
        "completion": lists(replies, [1] * len(entries)),
        "chat_template_kwargs": structs(enable_thinking=column([bool(reasoning) for reasoning in reasonings], bool)),
    }
    for name, values in zip(COLUMNS, zip(*map(described, entries), strict=True), strict=True):
        columns[name] = column(values, COLUMNS[name])
    if labelled:
        columns["label"] = column([entry.outcome == "imp" for entry in entries], bool)
    return pa.Table.from_arrays(list(columns.values()), list(columns))


def _messages(prompt: Sequence[bytes]) -> list[tuple[str, bytes]]:
    """A template adds its own system prompt only where there is none, so an empty one is left out."""
    system, *others = prompt
    turns = list(zip(cycle(["user", "assistant"]), others, strict=False))
    return [("system", system), *turns] if system else turns
