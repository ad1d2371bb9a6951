"""The settings of `eft probe`."""

from typing import Annotated, ClassVar, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from eft.config import SearchSettings, UserPath, one_or_many
from eft.config.base import DECIDED_BY_PARENTS
from eft.config.search import MutatorConfig

_OF_THE_PROMPT = ("mode", "templates", "top_programs", "diverse_programs")


class ProbeConfig(MutatorConfig):
    never_used: ClassVar[dict[str, str]] = DECIDED_BY_PARENTS | {
        "iterations": "a probe takes one step; see prompts= and samples="
    }

    parents: Annotated[list[UserPath], one_or_many, Field(min_length=1)]
    tasks: Annotated[list[str], one_or_many, Field(min_length=1)] | None
    prompts: PositiveInt
    samples: PositiveInt
    seed: NonNegativeInt
    checkpoints: UserPath | None
    search: SearchSettings | None = Field(None, exclude=True)  # the record has the style that it gives

    @model_validator(mode="after")
    def _one_subject(self) -> Self:
        if self.has_mutator == bool(self.checkpoints):
            raise ValueError("set one of model.path=, endpoint.url=, scripted= and checkpoints=")
        return self

    def without_effect(self) -> dict[str, str]:
        keys = super().without_effect()
        for name in SearchSettings.model_fields.keys() - _OF_THE_PROMPT:
            keys[f"search.{name}"] = "a probe's parents are fixed, so only what their prompts show can change"
        return keys

    @model_validator(mode="before")
    @classmethod
    def _without_iterations(cls, values: dict[str, object]) -> dict[str, object]:
        """It comes with the settings of the mutator, in conf/_searching.yaml."""
        return {key: value for key, value in values.items() if key != "iterations"}
