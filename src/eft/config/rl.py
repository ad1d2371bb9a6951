"""The settings of the stages that learn from rollouts."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    computed_field,
    model_validator,
)

from eft.config.base import DECIDED_BY_PARENTS, Lora, Model, Settings, TaskSources, UserPath, one_or_many
from eft.config.endpoint import Endpoint
from eft.config.sandbox import Limits
from eft.config.search import PuctSettings, SearchSettings


class LearningConfig(TaskSources):
    """What `eft ttrl` and `eft rl` have in common."""

    never_used: ClassVar[dict[str, str]] = {"endpoint.request": "the update needs the model's own distribution"}

    model: Model
    out: UserPath
    steps: PositiveInt
    rollouts: int
    temperature: PositiveFloat
    max_new_tokens: PositiveInt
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
    sandbox: Limits

    @property
    def rollouts_per_step(self) -> int:
        raise NotImplementedError

    @property
    def learns(self) -> bool:
        return True

    @property
    def measures_kl(self) -> bool:
        """Whether an update also scores its rollouts under the starting weights."""
        return self.kl > 0

    @model_validator(mode="after")
    def _one_server(self) -> Self:
        if len(self.endpoint.urls) > 1:
            raise ValueError("endpoint.url must be one server here, which is sent each new adapter")
        return self


class RewardSettings(Settings):
    regression: NonNegativeFloat
    invalid: PositiveFloat

    @model_validator(mode="after")
    def _invalid_ranks_last(self) -> Self:
        if self.invalid <= self.regression:
            raise ValueError("reward.invalid must exceed reward.regression, or a broken reply would beat a worse child")
        return self


class OnlineRL(LearningConfig):
    never_used: ClassVar[dict[str, str]] = LearningConfig.never_used | DECIDED_BY_PARENTS

    parents: Annotated[list[UserPath], one_or_many, Field(min_length=1)]
    tasks: Annotated[list[str], one_or_many]
    hold_out: Annotated[list[str], one_or_many]
    seed: NonNegativeInt
    prompts: PositiveInt
    rollouts: Annotated[int, Field(ge=2)]
    token_budget: PositiveInt | None
    reward: RewardSettings
    save_steps: PositiveInt | None
    wandb: bool | None

    @property
    def rollouts_per_step(self) -> int:
        return self.prompts * self.rollouts


class TestTimeRL(LearningConfig):
    task: str
    seeds: PositiveInt
    learn: bool
    parents: PositiveInt
    rollouts: Annotated[int, Field(ge=3)]  # with two, the better one's advantage is infinite
    puct: PuctSettings
    search: SearchSettings

    @property
    def rollouts_per_step(self) -> int:
        return self.parents * self.rollouts

    @property
    def learns(self) -> bool:
        return self.learn

    @property
    def measures_kl(self) -> bool:
        return True

    def without_effect(self) -> dict[str, str]:
        of_choosers = ("choose", "at_once", "puct", "options", "islands", "migration_interval", "archive_size")
        keys = {f"search.{key}": "parents are chosen by PUCT; see parents= and puct=" for key in of_choosers}
        return super().without_effect() | keys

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
        return self.steps * self.rollouts_per_step
