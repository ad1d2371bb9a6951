"""The transitions.jsonl that our own searches write."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from eft.data.logs import Log, blaming, is_json_object, json_lines
from eft.records import Transition


def recognise(path: Path, head: bytes) -> Path | None:
    return path if b'"eft_transition"' in head and is_json_object(head) else None


def read(log: Log) -> Iterator[Transition]:
    for place, row in json_lines(log.run, log):
        with blaming(place):
            transition = Transition.from_dict(row)
        yield replace(transition, run=f"{log.run}:{transition.run}")
