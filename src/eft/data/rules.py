"""The settings of `eft prepare` that decide which rows are kept, and what their text is."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, field_validator

from eft.config import Settings, one_or_many


class Rules(Settings):
    """conf/prepare.yaml explains each."""

    sft_labels: Annotated[list[Literal["imp", "nc", "reg", "broken"]], one_or_many, Field(min_length=1)]
    kto_negatives: Annotated[list[Literal["reg", "broken", "cut_off"]], one_or_many, Field(min_length=1)]
    min_improvement: NonNegativeFloat
    min_quality: Annotated[float, Field(ge=0, le=1)]
    credit_repairs: bool
    reasoning: Literal["keep", "drop"] | PositiveInt
    rename_variables: bool
    conversations: bool | Literal["short"]
    conversation_tokens: PositiveInt
    hold_out: Annotated[list[str], one_or_many]
    allow_held_out: bool
    one_run_per_task: bool
    max_per_task: PositiveInt | None
    max_per_domain: PositiveInt | None
    validation_share: Annotated[float, Field(ge=0, lt=1)]
    seed: NonNegativeInt

    @field_validator("reasoning", mode="before")
    @classmethod
    def _a_word_or_a_cap(cls, value: Any) -> Any:
        if value not in ("keep", "drop") and not (type(value) is int and value > 0):
            raise ValueError("it takes keep, drop, or the most tokens to keep")
        return value

    @field_validator("conversations", mode="before")
    @classmethod
    def _a_flag_or_short(cls, value: Any) -> Any:
        if not isinstance(value, bool) and value != "short":
            raise ValueError("it takes true, false or short")
        return value

    def without_effect(self) -> dict[str, str]:
        return {} if self.conversations else {"conversation_tokens": "it goes with conversations=true"}

    @property
    def outcomes(self) -> dict[str, Sequence[str]]:
        """The outcomes that each stage trains on."""
        return {"sft": self.sft_labels, "kto": ["imp", *self.kto_negatives]}

    @property
    def used_outcomes(self) -> set[str]:
        return {outcome for outcomes in self.outcomes.values() for outcome in outcomes}

    @property
    def choices(self) -> dict[str, Any]:
        """The settings that have an effect, as summary.json records them."""
        return self.model_dump(mode="json", exclude=set(self.without_effect()))
