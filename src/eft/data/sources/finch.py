"""The Finch Collection and its siblings, as Parquet."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from eft.data.logs import Log, blaming
from eft.errors import UserError, first_line
from eft.records import Reply, Transition

# `trajectory` repeats the prompt and the reply, and is half of the data. It is never read.
_REQUIRED = ("task", "system_prompt", "user_prompt", "response", "parent_metrics", "child_metrics")
_OPTIONAL = ("domain", "global_uid", "child_id", "parent_id", "iteration", "parent_code", "child_code", "reasoning")
_BATCH_ROWS = 32


def recognise(path: Path, head: bytes) -> Path | None:
    if not head.startswith(b"PAR1") and path.suffix != ".parquet":
        return None
    with blaming(path):
        return path if {"task", "child_metrics"} <= set(pq.read_schema(path).names) else None


def read(log: Log) -> Iterator[Transition]:
    for number, row in enumerate(_rows(log.run), 1):
        with blaming(f"{log.run}, row {number}"):
            task = row["task"] or log.task
            transition = Transition(
                task=task,
                run=f"{task}/{row.get('global_uid') or ''}",  # global_uid names the run, not the row
                scaffold="openevolve",
                id=row.get("child_id") or "",
                system=row["system_prompt"] or "",
                user=row["user_prompt"] or "",
                reply=Reply(row["response"] or "", row.get("reasoning") or ""),
                parent_code=row.get("parent_code"),
                child_code=row.get("child_code"),
                parent_metrics=dict(json.loads(row["parent_metrics"] or "{}") or {}),
                child_metrics=dict(json.loads(row["child_metrics"] or "{}") or {}),
                parent_id=row.get("parent_id"),
                iteration=int(row["iteration"]) if row.get("iteration") else None,
                domain=row.get("domain"),
            )
        yield transition


def _rows(path: Path) -> Iterator[dict[str, Any]]:
    try:
        # Without a buffer size, pyarrow reads a row group's whole column at once.
        file = pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False)
        names = file.schema_arrow.names
        if missing := [name for name in _REQUIRED if name not in names]:
            raise UserError(f"{path} lacks the Finch Collection's columns {', '.join(missing)}")
        columns = [name for name in (*_REQUIRED, *_OPTIONAL) if name in names]
        text = pa.schema([(name, pa.string()) for name in columns])
        for batch in file.iter_batches(_BATCH_ROWS, columns=columns, use_threads=False):
            yield from batch.cast(text).to_pylist()
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise UserError(f"{path}: damaged ({first_line(error)})") from None
