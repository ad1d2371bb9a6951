"""results.json: who searched, on what terms, and what each search found."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from pydantic import TypeAdapter, ValidationError

from eft.edits import EditCounts
from eft.errors import UserError, first_problem
from eft.models.checkpoints import ModelDescription
from eft.runs import FORMAT, read_json, write_json
from eft.tasks.task import TaskDescription

RESULTS = "results.json"
SEARCHING_STAGES = ("eval", "collect", "ttrl", "policy")  # the stages that write it


@dataclass(frozen=True)
class AttemptCounts:
    """How many attempts ended in each way."""

    imp: int = 0
    nc: int = 0
    reg: int = 0
    invalid: int = 0

    def __add__(self, other: "AttemptCounts") -> "AttemptCounts":
        return AttemptCounts(
            self.imp + other.imp, self.nc + other.nc, self.reg + other.reg, self.invalid + other.invalid
        )

    @property
    def valid(self) -> int:
        return self.imp + self.nc + self.reg

    @property
    def total(self) -> int:
        return self.valid + self.invalid


@dataclass(frozen=True)
class SubmissionResult:
    """One of a policy search's submissions. A mean is None where the policy failed."""

    episodes: int
    training_mean: float | None
    validation_mean: float | None
    edit: str


@dataclass(frozen=True)
class SearchResult:
    """What one search found, for one task and seed. Values are in the task's own units."""

    task: str
    seed: int
    attempts: int
    best: float | None  # None only for a policy that failed
    initial: float
    curve: list[float | None]  # the best so far, after each attempt or episode
    edits: EditCounts
    start_values: list[float] | None = None  # on a noisy task, the start's fresh measurements

    # From a search whose children a mutator wrote.
    outcomes: AttemptCounts | None = None
    failures: dict[str, int] = field(default_factory=dict)  # the invalid attempts by reason; older results have none
    refused: int = 0  # the invalid attempts whose prompt the model never got to answer
    out_of_context: int = 0  # those whose reply the context cut off before max_new_tokens
    prompt_tokens: int = 0
    completion_tokens: int = 0
    lineage: list[int] = field(default_factory=list)  # the attempts that led to the best program
    drawing: Mapping[str, Any] | None = None

    # From `eft ttrl`.
    mean_rewards: list[float] | None = None

    # From `eft policy`.
    episodes: int | None = None
    held_out_mean: float | None = None  # on the paper's episodes
    held_out_returns: list[float] | None = None
    secret_returns: list[float] | None = None  # a coding agent's, on episodes drawn after it had ended
    random: float | None = None  # the random policy's mean
    error: str | None = None
    selected: int | None = None
    submissions: list[SubmissionResult] = field(default_factory=list)


@dataclass(frozen=True)
class ResultsFile:
    model: ModelDescription
    tasks: dict[str, TaskDescription]
    results: list[SearchResult]
    terms: dict[str, Any] | None = None  # format 1 has none

    @classmethod
    def read(cls, folder: Path, name: str = RESULTS) -> Self:
        try:
            return TypeAdapter(cls).validate_python(read_json(folder / name))
        except ValidationError as error:
            raise UserError(f"{folder / name} is damaged: {first_problem(error)}") from None

    def write(self, folder: Path, name: str = RESULTS) -> None:
        write_json(folder / name, {"format": FORMAT, **TypeAdapter(ResultsFile).dump_python(self, mode="json")})
