"""The settings of the stages that learn from rollouts."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, computed_field, model_validator

from eft.config.base import Lora, Model, TaskSources, UserPath
from eft.config.endpoint import Endpoint
from eft.config.sandbox import Limits
from eft.config.search import PuctSettings, SearchSettings


class TestTimeRL(TaskSources):
    task: str
    model: Model
    out: UserPath
    seeds: PositiveInt
    learn: bool
    steps: PositiveInt
    parents: PositiveInt
    rollouts: Annotated[int, Field(ge=3)]  # with two, the better one's advantage is infinite
    temperature: PositiveFloat
    max_new_tokens: PositiveInt
    puct: PuctSettings
    kl: NonNegativeFloat
    learning_rate: PositiveFloat
    adam_betas: tuple[Annotated[float, Field(ge=0, lt=1)], Annotated[float, Field(ge=0, lt=1)]]
    lora: Lora
    lora_head: bool
    thinking: bool | None
    serve: Literal["auto", "vllm", "local"]
    vllm_memory: Annotated[float, Field(gt=0, lt=1)]
    generation_batch: PositiveInt
    micro_batch_tokens: PositiveInt | None
    recompute: Literal["auto", "all", "none"]
    dry_run: bool
    endpoint: Endpoint
    search: SearchSettings
    sandbox: Limits

    def without_effect(self) -> dict[str, str]:
        of_choosers = ("choose", "at_once", "puct", "options", "islands", "migration_interval", "archive_size")
        keys = {f"search.{key}": "parents are chosen by PUCT; see parents= and puct=" for key in of_choosers}
        return keys | {"endpoint.request": "the update needs the model's own distribution"}

    @model_validator(mode="after")
    def _chooses_by_puct(self) -> Self:
        if self.search.choose not in ("islands", "puct"):  # the first is the default of every search config
            raise ValueError(f"test-time RL chooses its parents by PUCT, so search={self.search.choose} has no effect")
        return self

    @property
    def puct_search(self) -> SearchSettings:
        """`search`, with a step's parents chosen together by PUCT."""
        return self.search.model_copy(update={"choose": "puct", "at_once": self.parents, "puct": self.puct})

    @computed_field  # type: ignore[prop-decorator]
    @property
    def iterations(self) -> int:
        """Attempts per seed, by which a report compares it with any other search."""
        return self.steps * self.parents * self.rollouts
