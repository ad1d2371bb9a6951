"""Runs of open-galapagos: the checkpoints, trajectory.jsonl, and the prompts.jsonl that `log_prompts` adds."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import Field

from eft.data.genomes import UNNAMED_SCAFFOLD, Genome, packaged_domain, sha256_of, transitions, with_verdict
from eft.data.logs import MAX_DOCUMENT_BYTES, Log, Row, blaming, is_json_object, json_document, json_lines
from eft.data.recording import PROMPTS
from eft.records import Transition

_POPULATION = "population.jsonl"
_STATE = "state.json"


class _State(Row):
    task: str | None = None
    scaffold: str | None = None


class _MemberMetadata(Row):
    valid: bool | None = None
    parent_metrics: dict[str, Any] | None = None


class _Member(Row):
    """A line of population.jsonl."""

    id: str
    parent_id: str | None = None
    content: str
    scores: dict[str, Any]
    metadata: _MemberMetadata = _MemberMetadata()
    artifacts: dict[str, Any] = Field(default_factory=dict)


class _Candidate(Row):
    """A line of trajectory.jsonl."""

    id: str
    parent_id: str | None = None
    content: str
    scores: dict[str, Any]
    iteration: int
    valid: bool | None = None
    feedback: str | None = None


def recognise(path: Path, head: bytes) -> Path | None:
    folder = path.parent
    if path.name in (_POPULATION, _STATE):
        if not ((folder / _POPULATION).is_file() and (b'"lineage"' in head or b'"scaffold"' in head)):
            return None
        return folder.parents[1] if folder.parent.name == "checkpoints" else folder
    if not is_json_object(head):
        return None
    if b'"eft_transition"' in head:
        return folder if path.name == PROMPTS else None
    first_line = head.strip().split(b"\n", 1)[0]
    if all(key in first_line for key in (b'"new_best"', b'"fitness"', b'"feedback"', b'"parent_id"')):
        return folder if path.name == "trajectory.jsonl" or (folder / "checkpoints").is_dir() else path
    return None


def read(log: Log) -> Iterator[Transition]:
    log.ids_are_unique = True
    state = _state(log)
    task = state.task or log.task
    scaffold = state.scaffold or UNNAMED_SCAFFOLD
    recorded = set()
    for transition in _recorded(log):
        recorded.add(transition.id)
        task = transition.task
        scaffold = transition.scaffold
        yield replace(transition, run=str(log.run), domain=packaged_domain(task))
    yield from (each for each in transitions(log, _genomes(log), task, scaffold) if each.id not in recorded)


def _state(log: Log) -> _State:
    path = next((path for path in log.files if path.name == _STATE), None)
    with blaming(path):
        return _State.model_validate(json_document(path, MAX_DOCUMENT_BYTES)) if path else _State()


def _recorded(log: Log) -> Iterator[Transition]:
    for place, row in (pair for path in log.files if path.name == PROMPTS for pair in json_lines(path, log)):
        with blaming(place):
            transition = Transition.from_dict(row)
        yield transition


def _genomes(log: Log) -> Iterator[Genome]:
    """The trajectory has every evaluated child. Checkpoints evict some, and add the copies made for other islands."""
    members: dict[str, Genome] = {}
    for place, row in (pair for path in log.files if path.name == _POPULATION for pair in json_lines(path, log)):
        with blaming(place):
            member = _Member.model_validate(row)
        genome = Genome(
            number=member.id,
            parent_number=member.parent_id,
            code=member.content,
            sha256=sha256_of(member.content),
            metrics=with_verdict(member.scores, member.metadata.valid, member.artifacts.get("text_feedback")),
            is_attempt=False,
            parent_scores=member.metadata.parent_metrics,
        )
        members[genome.id] = genome
    trajectories = [path for path in log.files if path.name not in (_POPULATION, _STATE, PROMPTS)]
    for place, row in (pair for path in trajectories for pair in json_lines(path, log)):
        with blaming(place):
            if "event" in row:  # an iteration that gave no program
                continue
            candidate = _Candidate.model_validate(row)
        genome = Genome(
            number=candidate.id,
            parent_number=candidate.parent_id,
            code=candidate.content,
            sha256=sha256_of(candidate.content),
            metrics=with_verdict(candidate.scores, candidate.valid, candidate.feedback),
            is_attempt=True,
            iteration=candidate.iteration,
        )
        yield replace(genome, parent_scores=members.get(genome.id, genome).parent_scores)
    yield from members.values()
