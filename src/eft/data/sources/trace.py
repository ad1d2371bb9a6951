"""OpenEvolve's evolution trace, as JSON Lines (plain or gzipped), JSON or HDF5, and its log of failures."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from eft.data.logs import (
    MAX_DOCUMENT_BYTES,
    Log,
    LoggedReply,
    Row,
    as_reply,
    blaming,
    is_json_object,
    json_document,
    json_lines,
    open_log,
)
from eft.errors import UserError, first_line
from eft.prompts import SEARCH, BadReply, apply_reply, current_program, normalise
from eft.records import Transition

_HDF5 = b"\x89HDF"
_DEFAULT_NAME = re.compile(r"evolution_trace(_failures)?\.(jsonl|json|hdf5)(\.gz)?")
_DOCUMENT = re.compile(rb'(?<!\\)"traces"\s*:\s*\[')
_HEAD_BYTES = 1 << 16


class _TracedPrompt(Row):
    system: str | None = None
    user: str | None = None


class _TraceLine(Row):
    iteration: int | None = None
    parent_id: str | None = None
    child_id: str | None = None
    parent_metrics: dict[str, Any] | None = None
    child_metrics: dict[str, Any] | None = None
    parent_code: str | None = None
    child_code: str | None = None
    prompt: _TracedPrompt | None = None
    llm_response: str | LoggedReply | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    finish_reason: str | None = None
    error: str | None = None


def recognise(path: Path, head: bytes) -> Path | None:
    if _DEFAULT_NAME.fullmatch(path.name):
        return path.parent
    if head.startswith(_HDF5):
        found = b"total_traces" in head
    else:
        has_entries = any(key in head for key in (b'"child_id"', b'"llm_response"', b'"total_traces"'))
        found = has_entries and is_json_object(head) and b'"eft_' not in head
    return path.with_name(path.name.split(".")[0].removesuffix("_failures")) if found else None


def read(log: Log) -> Iterator[Transition]:
    for place, value in (pair for path in log.files for pair in _entries(path, log)):
        with blaming(place):
            entry = _TraceLine.model_validate(value)
        if entry.child_id is None and entry.error is None:
            raise UserError(f"{place}: not a trace entry, for it has no child_id")
        if entry.prompt is None:
            log.advice_on_prompts = "set evolution_trace.include_prompts: true"
        prompt = entry.prompt or _TracedPrompt()
        reply = entry.llm_response
        if not isinstance(reply, LoggedReply):
            apart = entry.model_dump(include={"reasoning", "reasoning_content", "finish_reason"})
            reply = LoggedReply(content=reply, **apart)
        yield _with_programs(
            Transition(
                task=log.task,
                run=str(log.run),
                scaffold="openevolve",
                id=entry.child_id or f"iteration {entry.iteration}",
                system=prompt.system or "",
                user=prompt.user or "",
                reply=as_reply(reply),
                parent_code=entry.parent_code,
                child_code=entry.child_code,
                parent_metrics=entry.parent_metrics or {},
                child_metrics=entry.child_metrics or {},
                parent_id=entry.parent_id,
                iteration=entry.iteration,
                error=None if entry.child_id else entry.error,
            )
        )


def _with_programs(transition: Transition) -> Transition:
    """Fill in code that the trace was not asked to hold: the parent from the prompt, and the child from the reply."""
    parent = transition.parent_code
    child = transition.child_code
    if parent is None:
        parent = current_program(transition.user)
    if child is None and parent is not None and transition.error is None:
        answer = normalise(transition.reply).content
        with suppress(BadReply):
            child = apply_reply(parent, answer, rewrite=SEARCH not in answer, partly=True)[0]
    return replace(transition, parent_code=parent, child_code=child)


def _entries(path: Path, log: Log) -> Iterator[tuple[str, Any]]:
    with open_log(path) as file, blaming(path):
        head = file.read1(_HEAD_BYTES) if path.stat().st_size else b""
    if head.startswith(_HDF5):
        yield from _hdf5_entries(path)
    elif _DOCUMENT.search(head):
        with blaming(path):
            for number, entry in enumerate(json_document(path, MAX_DOCUMENT_BYTES)["traces"], 1):
                yield f"{path}, trace {number}", entry
    else:
        yield from json_lines(path, log)


def _hdf5_entries(path: Path) -> Iterator[tuple[str, Any]]:
    import h5py  # slow to import, and few runs use it

    try:
        with h5py.File(path) as file, blaming(path):
            for name, group in file["traces"].items():
                entry = dict(group.attrs)
                for key in entry.keys() & {"parent_metrics", "child_metrics", "prompt"}:
                    entry[key] = json.loads(entry[key])
                yield f"{path}, {name}", entry
    except OSError as error:
        raise UserError(f"{path}: damaged ({first_line(error)})") from None
