"""Reads card.yaml, which describes a task folder in the layout of the open-galapagos package."""

from pathlib import Path
from typing import Annotated, Literal

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveFloat, ValidationError

from eft.config import one_or_many
from eft.errors import UserError, first_problem

CARD = "card.yaml"
_USUAL_SCORE = "combined_score"


class _Section(BaseModel):
    """A card has many more fields than we read."""

    model_config = ConfigDict(extra="ignore", frozen=True, coerce_numbers_to_str=True, validate_by_name=True)


class CardMetric(_Section):
    name: str = Field(default=_USUAL_SCORE, validation_alias="metric_name")
    direction: Literal["maximize", "minimize"] = Field(default="maximize", validation_alias="metric_direction")


class _SingleMetric(CardMetric):
    name: str = Field(default=_USUAL_SCORE, validation_alias="key")


class _Components(_Section):
    initial_program: str | None = None
    seed: str | None = None  # an older name for the same
    evaluator: str = "evaluator.py"


class _Constraint(_Section):
    est_runtime_s: PositiveFloat = 60
    gpu: str | bool | None = None  # which kind, in prose
    network: bool = False
    api_keys: list[str] = []
    requires: str | None = None  # anything else, in prose


class Card(_Section):
    """What a task folder says of itself. The defaults are those of the package's own reader."""

    folder: Path
    organization: str | None = None  # who made the benchmark that it comes from
    domain: str = "general"
    family: str | None = None
    status: str = "stable"  # `external` where the evaluator needs more than Python
    summary: str = ""
    description: str = ""
    metrics: list[CardMetric] = []
    metric: _SingleMetric = _SingleMetric()  # an older form of `metrics`
    components: _Components = _Components()
    constraint: _Constraint = _Constraint()
    library: Annotated[list[str], one_or_many, BeforeValidator(lambda names: names or [])] = []
    external_resources: list[object] = []  # files that the package would download
    references: dict[str, object] = {}

    @classmethod
    def read(cls, folder: Path) -> "Card":
        path = folder / CARD
        try:
            fields = yaml.load(path.read_bytes(), yaml.CSafeLoader)
            card = cls.model_validate({**fields, "folder": folder.resolve()})
        except ValidationError as error:
            raise UserError(f"{path}: {first_problem(error)}") from None
        except yaml.YAMLError as error:
            raise UserError(f"{path}: {error}") from None
        except TypeError:
            raise UserError(f"{path} must be a mapping, with the task's statement as its description") from None
        if not card.statement:
            raise UserError(f"{path} has no description, which is the task's statement")
        return card

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def statement(self) -> str:
        return self.description.strip() or self.summary.strip()

    @property
    def program_file(self) -> Path:
        return self._file(self.components.initial_program or self.components.seed or "initial_program.py")

    @property
    def program(self) -> str:
        return self.program_file.read_text(encoding="utf-8-sig")

    @property
    def evaluator(self) -> Path:
        return self._file(self.components.evaluator)

    @property
    def timeout(self) -> float:
        """Seconds for one evaluation, by the package's rule."""
        return 4 * self.constraint.est_runtime_s + 30

    @property
    def objective(self) -> CardMetric:
        """The metric that is the score: combined_score, or else the first."""
        metrics = self.metrics or [self.metric]
        return next((metric for metric in metrics if metric.name == _USUAL_SCORE), metrics[0])

    def _file(self, name: str) -> Path:
        path = self.folder / name
        if not (path.is_file() and path.resolve().is_relative_to(self.folder)):
            raise UserError(f"{self.folder / CARD} needs {name}, which is no file in that folder")
        return path
