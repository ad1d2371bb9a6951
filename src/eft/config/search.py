"""The settings of the stages that search."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    TypeAdapter,
    field_serializer,
    model_validator,
)

from eft.config.base import Model, ModelSource, Settings, TaskSources, UserPath, one_or_many
from eft.config.endpoint import Endpoint
from eft.config.sandbox import Limits


def seed_numbers(seeds: int | Sequence[int]) -> Sequence[int]:
    """The seeds that `seeds=` stands for: so many from 0 on, or those listed."""
    return range(seeds) if isinstance(seeds, int) else seeds


def _count_or_list(seeds: object) -> int | tuple[int, ...]:
    """One spelling for each set of seeds, so that seeds=[1,0] is the same work as seeds=2."""
    try:
        if not isinstance(seeds, list | tuple):
            return TypeAdapter(PositiveInt).validate_python(seeds)
        listed = sorted(TypeAdapter(list[NonNegativeInt]).validate_python(seeds))
    except ValueError:
        raise ValueError("give a number of seeds, such as 3, or list them, such as [0] or [3,4]") from None
    if not listed or len(set(listed)) < len(listed):
        raise ValueError("list at least one seed, and none twice")
    return len(listed) if listed[-1] == len(listed) - 1 else tuple(listed)


class PuctSettings(Settings):
    c: NonNegativeFloat = 1.0
    children: PositiveInt = 2  # kept per parent
    states: PositiveInt = 1000  # kept in all


class SearchSettings(Settings):
    """How parents are chosen, and what their prompts show and ask for."""

    # These have defaults so that a user's own file need not list them.
    choose: str = "islands"  # a module of eft.search.parents, or a file
    at_once: PositiveInt | None = None
    turns: PositiveInt = 1  # more than one makes the attempts turns of conversations
    puct: PuctSettings = PuctSettings()
    options: dict[str, Any] = Field(default_factory=dict)  # for a chooser of the user's own

    mode: Literal["diff", "rewrite", "mixed"] | None
    islands: PositiveInt
    top_programs: NonNegativeInt
    diverse_programs: NonNegativeInt
    migration_interval: PositiveInt
    archive_size: PositiveInt
    templates: str | None  # openevolve, short or a folder
    max_code_length: PositiveInt

    @property
    def in_flight(self) -> int:
        """How many attempts of one search await their result at once."""
        return self.at_once or (self.islands if self.choose == "islands" else 1)

    @model_validator(mode="after")
    def _conversations_are_possible(self) -> Self:
        if self.turns > 1 and self.choose not in ("greedy", "independent"):
            raise ValueError("search.turns needs search.choose=greedy or independent; use search=conversation")
        if self.turns > 1 and self.templates not in (None, "short"):
            raise ValueError("a conversation has its own prompts, so search.templates must be null or short")
        return self

    @field_serializer("templates")
    def _without_the_folder(self, templates: str | None) -> str | None:
        """For the record. A user's folder may move, and its content is recorded among the inputs."""
        return templates if templates in (None, "openevolve", "short") else "a folder"

    @field_serializer("choose")
    def _without_the_file(self, choose: str) -> str:
        return "a file" if choose.endswith(".py") else choose

    def without_effect(self) -> dict[str, str]:
        if self.choose.endswith(".py"):
            return {}
        keys = {"search.options": "it is for a chooser of your own"}
        if self.choose != "islands":
            keys |= {f"search.{key}": "it is for islands" for key in ("islands", "migration_interval", "archive_size")}
        if self.choose not in ("greedy", "independent"):
            keys["search.turns"] = "it is for search=conversation"
        if self.choose != "puct":
            keys["search.puct"] = "it is for search=puct"
        return keys


class MutatorConfig(TaskSources):
    """Who writes the children, how its replies are drawn, and where the children run."""

    out: UserPath
    model: ModelSource
    endpoint: Endpoint
    scripted: bool | Literal["rule"]
    temperature: NonNegativeFloat | None
    top_p: Annotated[float, Field(gt=0, le=1)] | None
    max_new_tokens: PositiveInt
    thinking: bool | None
    thinking_like: UserPath | None
    serve: Literal["auto", "vllm", "local"]
    token_cap: PositiveInt | None
    dry_run: bool
    generation_batch: PositiveInt
    sandbox: Limits

    @property
    def weights(self) -> str | None:
        return self.model.path or self.model.base

    @property
    def has_mutator(self) -> bool:
        return bool(self.weights or self.endpoint.url or self.scripted)

    @model_validator(mode="after")
    def _one_mutator(self) -> Self:
        if bool(self.weights) + bool(self.endpoint.url) + bool(self.scripted) > 1:
            raise ValueError("choose one of model, endpoint and scripted")
        return self

    def without_effect(self) -> dict[str, str]:
        keys = super().without_effect()
        for key in Model.model_fields.keys() - ModelSource.model_fields.keys():
            keys[f"model.{key}"] = "it is for training"
        if not self.endpoint.url:
            keys["endpoint.request"] = "it needs endpoint.url"
        return keys


class SearchConfig(MutatorConfig):
    """What `eft collect` and `eft eval` have in common."""

    tasks: Annotated[list[str], one_or_many, Field(min_length=1)]
    seeds: Annotated[int | tuple[int, ...], BeforeValidator(_count_or_list)]
    iterations: PositiveInt
    search: SearchSettings
    wandb: bool | None = None
    tokens_per_second: PositiveFloat = 2500

    @property
    def seed_numbers(self) -> Sequence[int]:
        return seed_numbers(self.seeds)

    def without_effect(self) -> dict[str, str]:
        keys = super().without_effect()
        if not self.dry_run:
            keys["tokens_per_second"] = "it is for dry_run=true"
        elif self.scripted or not self.has_mutator:
            keys["tokens_per_second"] = "the scripted mutator writes no tokens"
        return keys | self.search.without_effect()


class PolicyConfig(SearchConfig):
    never_used: ClassVar[dict[str, str]] = {
        **dict.fromkeys(("wandb", "tokens_per_second"), "it is for `eft eval` and `eft collect`"),
        **dict.fromkeys(TaskSources.model_fields, "every task is a Gymnasium environment"),
    }

    budget: PositiveInt
    episodes: PositiveInt
    program: UserPath | None
    agent: str | None
    agent_timeout: PositiveFloat | None
    agents_at_once: PositiveInt

    @model_validator(mode="after")
    def _one_agent(self) -> Self:
        if self.has_mutator + bool(self.program) + bool(self.agent) != 1:
            raise ValueError("set one of model.path=, endpoint.url=, scripted=true, agent= and program=")
        return self

    def without_effect(self) -> dict[str, str]:
        for_agents = {} if self.agent else dict.fromkeys(("agent_timeout", "agents_at_once"), "it needs agent=")
        return super().without_effect() | for_agents | self.never_used
