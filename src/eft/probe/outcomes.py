"""probe.json: who answered, on what terms, and what came of each reply."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import TypeAdapter, ValidationError

from eft.edits import same_program
from eft.errors import UserError, first_problem
from eft.models.checkpoints import ModelDescription
from eft.records import Transition, is_broken, score
from eft.runs import FORMAT, read_json, read_manifest, write_json
from eft.search.failures import failure_reason
from eft.tasks.task import TaskDescription

PROBE_FILE = "probe.json"


@dataclass(frozen=True)
class ReplyOutcome:
    outcome: str  # imp, nc, reg or invalid
    scaled_gain: float
    parent_score: float | None
    child_score: float | None
    duplicate: bool  # its child is the parent, or the child of an earlier reply to the prompt
    failure: str | None  # why it is invalid
    prompt_tokens: int | None
    completion_tokens: int | None
    felt_the_context: bool  # the prompt was refused, or the reply cut off before max_new_tokens


@dataclass(frozen=True)
class PromptOutcomes:
    """One model's replies to one prompt."""

    task: str
    prompt: str  # its id, which is the same in every style
    stage: str
    style: str
    room: float
    replies: list[ReplyOutcome]


@dataclass(frozen=True)
class ProbeFile:
    model: ModelDescription
    tasks: dict[str, TaskDescription]
    terms: dict[str, Any]
    prompts: list[PromptOutcomes]
    periodic: bool = False  # the model is a checkpoint from the middle of a training

    @classmethod
    def read(cls, folder: Path) -> Self:
        """The file of a finished probe."""
        if not folder.exists():
            raise UserError(f"{folder} does not exist")
        manifest = read_manifest(folder)
        if manifest is None or manifest["stage"] != "probe":
            raise UserError(f"{folder} is not the output of `eft probe`, and probes are compared only with probes")
        if not manifest["finished"]:
            raise UserError(f"{folder} is unfinished; run its `eft probe` command again")
        if not (folder / PROBE_FILE).exists() and "checkpoints" in manifest["inputs"]:
            raise UserError(f"{folder} has a probe for each checkpoint; name those, such as {folder / 'final'}")
        try:
            return TypeAdapter(cls).validate_python(read_json(folder / PROBE_FILE))
        except ValidationError as error:
            raise UserError(f"{folder / PROBE_FILE} is damaged: {first_problem(error)}") from None

    def write(self, folder: Path) -> None:
        write_json(folder / PROBE_FILE, {"format": FORMAT, **TypeAdapter(ProbeFile).dump_python(self, mode="json")})


def reply_outcomes(replies: Iterable[tuple[Transition, float]], max_new_tokens: int) -> list[ReplyOutcome]:
    """What came of one prompt's replies, given each one's transition and scaled gain."""
    outcomes = []
    children: list[str] = []
    for transition, gain in replies:
        child = transition.child_code
        reply = transition.reply
        known = [transition.parent_code or "", *children]
        duplicate = child is not None and any(same_program(program, child) for program in known)
        if child is not None and not duplicate:
            children.append(child)
        outcomes.append(
            ReplyOutcome(
                outcome=transition.outcome,
                scaled_gain=gain,
                parent_score=score(transition.parent_metrics),
                child_score=None if is_broken(transition.child_metrics) else score(transition.child_metrics),
                duplicate=duplicate,
                failure=failure_reason(transition),
                prompt_tokens=reply.prompt_tokens,
                completion_tokens=reply.completion_tokens,
                felt_the_context=reply.refused or reply.was_cut_by_the_context(max_new_tokens),
            )
        )
    return outcomes
