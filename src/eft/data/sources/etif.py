"""ETIF, the one JSON document that `galapagos export` makes of a run."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from eft.config import Objective
from eft.data.genomes import UNNAMED_SCAFFOLD, Exchange, Genome, sha256_of, transitions, with_verdict
from eft.data.logs import MAX_DOCUMENT_BYTES, MAX_RECORD_BYTES, Log, Row, blaming, is_json_object, json_document
from eft.records import Reply, Transition

_VERSION = re.compile(rb'"schema_version"\s*:\s*"ETIF-')
_UNKNOWN = "unknown"  # the task and the scaffold of a run that was exported without a checkpoint


class _Content(Row):
    """A program, given in place or as a file beside the export."""

    inline: str | None = None
    path: str | None = None
    sha256: str | None = None


class _GenomeRecord(Row):
    id: str
    parent_id: str | None = None
    parent_ids: list[str] | None = None
    content: _Content
    scores: dict[str, Any] = Field(default_factory=dict)
    valid: bool | None = None


class _EvaluationRecord(Row):
    metrics: dict[str, Any] = Field(default_factory=dict)
    combined_score: float | None = None
    valid: bool | None = None
    text_feedback: str | None = None


class _Assistant(Row):
    response: str = ""
    reasoning_content: str | None = None


class _Proposal(Row):
    system: str | None = None
    user: str | None = None
    assistant: _Assistant | None = None
    trace_format: str | None = None  # set for an agent's session, of which this is only the last turn


class _Step(Row):
    iteration: int
    genome: _GenomeRecord | None = None  # an event has none
    proposal: _Proposal | None = None
    evaluation: _EvaluationRecord | None = None


class _Named(Row):
    name: str


class _TaskSpec(_Named):
    metric: str = "combined_score"
    direction: Literal["maximize", "minimize"] = "maximize"


class _Document(Row):
    schema_version: str = Field(pattern=r"^ETIF-v0\.")
    scaffold: _Named
    task: _TaskSpec
    steps: list[_Step] = Field(default_factory=list)
    sub_trajectories: list[Any] | None = None


def recognise(path: Path, head: bytes) -> Path | None:
    if not (is_json_object(head) and _VERSION.search(head)):
        return None
    return path.parent if path.name == "etif.json" else path


def read(log: Log) -> Iterator[Transition]:
    (path,) = log.files
    with blaming(path):
        document = _Document.model_validate(json_document(path, MAX_DOCUMENT_BYTES))
    log.ids_are_unique = True
    if (document.task.metric, document.task.direction) != ("combined_score", "maximize"):
        log.objective = Objective(metric=document.task.metric, direction=document.task.direction)
    if document.sub_trajectories:
        log.warnings.append(f"{path} has sub_trajectories, which evolve something other than its task and are not read")
    task = log.task if document.task.name == _UNKNOWN else document.task.name
    scaffold = UNNAMED_SCAFFOLD if document.scaffold.name == _UNKNOWN else document.scaffold.name
    genomes = (_genome(step, step.genome, path.parent) for step in document.steps if step.genome)
    return transitions(log, genomes, task, scaffold)


def _genome(step: _Step, record: _GenomeRecord, folder: Path) -> Genome:
    evaluation = step.evaluation or _EvaluationRecord()
    scores = record.scores | evaluation.metrics
    if evaluation.combined_score is not None:
        scores["combined_score"] = evaluation.combined_score
    code = _code(record.content, folder)
    exchange = _exchange(step.proposal)
    return Genome(
        number=record.id,
        parent_number=record.parent_id or next(iter(record.parent_ids or []), None),
        code=code,
        sha256=record.content.sha256 or sha256_of(record.content.path or "" if code is None else code),
        metrics=with_verdict(scores, False not in (record.valid, evaluation.valid), evaluation.text_feedback),
        is_attempt=record.valid is not None or exchange is not None,  # `valid` is set only from a trajectory
        iteration=step.iteration,
        exchange=exchange,
    )


def _code(content: _Content, folder: Path) -> str | None:
    """The program. A file is read only if it is in the export's folder, and is the one that was exported."""
    if content.inline is not None or content.path is None:
        return content.inline
    with blaming(folder / content.path):
        path = (folder / content.path).resolve()
    if not (path.is_relative_to(folder.resolve()) and path.is_file() and path.stat().st_size <= MAX_RECORD_BYTES):
        return None
    code = path.read_bytes().decode(errors="replace")
    return code if content.sha256 in (None, sha256_of(code)) else None


def _exchange(proposal: _Proposal | None) -> Exchange | None:
    if proposal is None or not proposal.user or proposal.trace_format:
        return None
    assistant = proposal.assistant or _Assistant()
    return Exchange(proposal.system or "", proposal.user, Reply(assistant.response, assistant.reasoning_content or ""))
