"""ShinkaEvolve's programs.sqlite."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from eft.data.logs import MAX_RECORD_BYTES, Log, Row, blaming
from eft.errors import UserError
from eft.records import Reply, Transition

_CHILDREN = """
    SELECT child.id, child.parent_id, child.generation, child.metadata,
           child.code, child.combined_score, child.correct,
           parent.code AS parent_code, parent.combined_score AS parent_score, parent.correct AS parent_correct
    FROM programs AS child LEFT JOIN programs AS parent ON parent.id = child.parent_id
    WHERE child.parent_id IS NOT NULL
"""


class _Query(Row):
    system_msg: str | None = None
    msg: str | None = None
    content: str | None = None
    thought: str | None = None
    new_msg_history: list[dict[str, Any]] | None = None


def recognise(path: Path, head: bytes) -> Path | None:
    is_database = head.startswith(b"SQLite format 3\0")
    return path.parent if is_database and (path.stem == "programs" or b"archive_inspiration_ids" in head) else None


def read(log: Log) -> Iterator[Transition]:
    for path, row in ((file, each) for file in log.files for each in _rows(file)):
        with blaming(f"{path}, program {row['id']}"):
            metadata = dict(json.loads(row["metadata"] or "{}"))
            if not metadata.get("llm_result") or metadata.keys() & {"_is_island_copy", "_spawned_island"}:
                continue
            query = _Query.model_validate(metadata["llm_result"])
        # After a failed patch `msg` is only the request to retry; the program is in the first turn.
        asked = [turn.get("content") for turn in query.new_msg_history or [] if turn.get("role") == "user"]
        yield Transition(
            task=log.task,
            run=str(log.run),
            scaffold="shinka",
            id=str(row["id"]),
            system=query.system_msg or "",
            user=asked[0] if len(asked) > 1 and isinstance(asked[0], str) else query.msg or "",
            reply=Reply(query.content or "", query.thought or ""),
            parent_code=row["parent_code"],
            child_code=row["code"],
            parent_metrics=_metrics(row["parent_score"], row["parent_correct"]),
            child_metrics=_metrics(row["combined_score"], row["correct"]),
            parent_id=row["parent_id"],
            iteration=row["generation"],
        )


def _metrics(score: float | None, correct: int | None) -> dict[str, Any]:
    return {} if correct is None else {"combined_score": score, "correct": bool(correct)}


def _rows(path: Path) -> Iterator[sqlite3.Row]:
    # A killed run's last rows are still in the write-ahead log. Without one, open the file as immutable,
    # so that nothing is created beside it and a read-only folder works.
    options = "mode=ro" if Path(f"{path}-wal").exists() else "immutable=1"
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?{options}", uri=True)) as database:
            database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_RECORD_BYTES)
            database.row_factory = sqlite3.Row
            yield from database.execute(_CHILDREN)
    except sqlite3.Error as error:
        raise UserError(f"{path}: cannot read it as a ShinkaEvolve database ({error})") from None
