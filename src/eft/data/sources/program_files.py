"""OpenEvolve and SkyDiscover checkpoints: <run>/checkpoints/<any name>/programs/<id>.json."""

from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from pydantic import AliasChoices, Field

from eft.data.logs import MAX_RECORD_BYTES, Log, LoggedReply, Row, as_reply, blaming, json_document
from eft.records import Transition

_JUDGE_TEMPLATE = "evaluation"  # OpenEvolve logs its model-graded feedback beside the mutation
_MOSTLY_WHOLE = 0.9
_INCOMPLETE = (
    "some checkpoints lack over a tenth of their run's iterations, which failed or were evicted before a save; "
    "OpenEvolve's trace (evolution_trace.enabled: true) keeps every child"
)


class _SavedExchange(Row):
    system: str | None = None
    user: str | None = None
    responses: list[str | LoggedReply | None] = Field(default_factory=list)


class _Metadata(Row):
    parent_metrics: dict[str, Any] | None = None
    migrant: bool = False


class _ProgramFile(Row):
    id: str
    code: str = Field(validation_alias=AliasChoices("code", "solution"))
    solution: str | None = None  # SkyDiscover's name for the code
    parent_id: str | None = None
    iteration_found: int | None = None
    metrics: dict[str, Any] | None = None
    metadata: _Metadata | None = None
    prompts: dict[str, _SavedExchange] | None = None


def recognise(path: Path, head: bytes) -> Path | None:
    if path.parent.name != "programs" or path.suffix != ".json":
        return None
    checkpoint = path.parents[1]
    if checkpoint.parent.name == "checkpoints":
        return checkpoint.parents[1]
    return checkpoint if b'"id"' in head and (b'"code"' in head or b'"solution"' in head) else None


def read(log: Log) -> Iterator[Transition]:
    # Checkpoints overlap and evict, so the run is their union. Copies of one size are the same record.
    files = {(path.name, path.stat().st_size): path for path in log.files}.values()
    by_id = {path.stem: path for path in files}
    load = lru_cache(maxsize=256)(_load)
    iterations = set()
    for program in map(load, files):
        metadata = program.metadata or _Metadata()
        if program.parent_id is None or metadata.migrant:
            continue
        iterations.add(program.iteration_found or 0)
        prompts = [prompt for name, prompt in (program.prompts or {}).items() if name != _JUDGE_TEMPLATE]
        parent = load(by_id[program.parent_id]) if program.parent_id in by_id else None
        if not prompts:
            if parent is None or parent.code != program.code:  # else it is a copy that seeds an island
                log.advice_on_prompts = "set database.log_prompts: true"
                log.unread.add(program.id)
            continue
        prompt = prompts[-1]
        yield Transition(
            task=log.task,
            run=str(log.run),
            scaffold="openevolve" if program.solution is None else "skydiscover",
            id=program.id,
            system=prompt.system or "",
            user=prompt.user or "",
            reply=as_reply((prompt.responses or [None])[-1] or ""),
            parent_code=parent.code if parent else None,
            child_code=program.code,
            parent_metrics=metadata.parent_metrics or (parent.metrics if parent else None) or {},
            child_metrics=program.metrics or {},
            parent_id=program.parent_id,
            iteration=program.iteration_found,
        )
    if len(iterations) < _MOSTLY_WHOLE * max(iterations, default=0) and not any(log.run.glob("evolution_trace*")):
        log.warnings.append(_INCOMPLETE)


def _load(path: Path) -> _ProgramFile:
    with blaming(path):
        return _ProgramFile.model_validate(json_document(path, MAX_RECORD_BYTES))
