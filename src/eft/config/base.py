"""What all settings are built from: paths, lists, a model, and where tasks come from."""

from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PositiveFloat,
    PositiveInt,
    field_serializer,
    model_validator,
)

# YAML reads `out: 2027` as a number, and the shell does not expand a ~ inside a quoted list.
UserPath = Annotated[Path, BeforeValidator(lambda value: Path(str(value)).expanduser().absolute())]
one_or_many = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])

# The keys of `TaskSources` that a stage which takes its prompts from finished searches cannot change.
DECIDED_BY_PARENTS = dict.fromkeys(
    ("start", "metric", "direction"), "the tasks are as the searches in parents= had them"
)


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    # Keys that never change this stage's work, though other stages have them, and why. `--help` leaves them out.
    never_used: ClassVar[dict[str, str]] = {}

    def without_effect(self) -> dict[str, str]:
        """The keys that would change nothing, given the other settings, and why. Setting one is refused."""
        return dict(self.never_used)


class Model(Settings):
    name: str
    base: str
    path: str | None
    export_name: str
    max_length: PositiveInt
    bf16: bool | None

    @property
    def weights(self) -> str:
        return self.path or self.base


class Lora(Settings):
    rank: PositiveInt
    alpha: PositiveFloat


class ModelSource(Settings):
    """The part of a model's config that a search needs, so that `model.path=` is enough."""

    model_config = ConfigDict(extra="ignore")
    base: str | None = None
    path: str | None = None


class Objective(Settings):
    """Which metric is the score, in other people's logs and evaluators."""

    metric: str | None = None
    direction: Literal["maximize", "minimize"] | None = None

    @model_validator(mode="after")
    def _both_or_neither(self) -> Self:
        if (self.metric is None) != (self.direction is None):
            raise ValueError("metric and direction go together; set both, with direction maximize or minimize")
        return self


class TaskSources(Objective):
    """Where tasks get their statements, starting programs, data and interpreter."""

    start: Literal["paper", "short"] | None = None  # None is paper, but in a folder that is older than this setting
    task_data: dict[str, UserPath | None] = {}
    upstream: dict[str, UserPath] = {}
    python: str | None = None

    @field_serializer("start")
    def _as_it_applies(self, start: str | None) -> str:
        return start or "paper"
