"""The settings that several stages share. Hydra composes them from conf/, and these classes check them."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    computed_field,
    model_validator,
)

# Hydra reads `out=2027` as a number, and the shell does not expand a ~ inside a quoted list.
UserPath = Annotated[Path, BeforeValidator(lambda value: Path(str(value)).expanduser().absolute())]
one_or_many = BeforeValidator(lambda value: value if isinstance(value, list) else [value])


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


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


class Training(Settings):
    """What SFT and KTO have in common."""

    model: Model
    data: UserPath
    out: UserPath
    batch_size: PositiveInt
    num_tasks: PositiveInt | None
    token_budget: PositiveInt | None
    validation_samples: NonNegativeInt
    seed: NonNegativeInt
    micro_batch_tokens: PositiveInt | None
    memory_gb: PositiveFloat | None
    recompute: Literal["auto", "all", "none"]
    zero: str
    compile: bool
    fp8: bool
    peft: Literal["lora"] | None
    lora: Lora
    wandb: bool | None
    dry_run: bool
    gpus: PositiveInt | None
    trainer: dict[str, Any]


class Search(Settings):
    mode: Literal["diff", "rewrite", "mixed"]
    islands: PositiveInt
    top_programs: NonNegativeInt
    diverse_programs: NonNegativeInt
    migration_interval: PositiveInt
    archive_size: PositiveInt
    templates: Literal["openevolve", "short"]
    max_code_length: PositiveInt


class Endpoint(Settings):
    url: str | None
    model: str | None
    key_env: str
    concurrency: PositiveInt
    timeout: PositiveFloat | None
    retries: NonNegativeInt

    @model_validator(mode="after")
    def _both_or_neither(self) -> Self:
        if bool(self.url) != bool(self.model):
            raise ValueError("endpoint.url and endpoint.model go together; set both")
        return self


class Limits(Settings):
    confine: bool = True
    timeout: PositiveFloat | None = None
    memory_gb: PositiveFloat = 4
    processes: PositiveInt = 32
    workers: PositiveInt | None = None


class Weights(Settings):
    """The part of a model's config that a search needs, so that `model.path=` is enough."""

    model_config = ConfigDict(extra="ignore")
    base: str | None = None
    path: str | None = None


class TaskSources(Settings):
    task_data: dict[str, UserPath | None] = {}
    upstream: dict[str, UserPath] = {}
    python: str | None = None


class Searching(TaskSources):
    """What `eft collect` and `eft eval` have in common."""

    tasks: Annotated[list[str], one_or_many, Field(min_length=1)]
    seeds: PositiveInt
    iterations: PositiveInt
    out: UserPath
    model: Weights
    endpoint: Endpoint
    scripted: bool
    temperature: NonNegativeFloat | None
    top_p: Annotated[float, Field(gt=0, le=1)] | None
    max_new_tokens: PositiveInt
    thinking: bool | None
    serve: Literal["auto", "vllm", "local"]
    token_cap: PositiveInt | None
    dry_run: bool
    generation_batch: PositiveInt
    search: Search
    sandbox: Limits

    @property
    def weights(self) -> str | None:
        return self.model.path or self.model.base

    @property
    def has_mutator(self) -> bool:
        return bool(self.weights or self.endpoint.url or self.scripted)

    @model_validator(mode="after")
    def _one_mutator(self) -> Self:
        if bool(self.weights) + bool(self.endpoint.url) + self.scripted > 1:
            raise ValueError("choose one of model, endpoint and scripted")
        return self


class PolicySearching(Searching):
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


class Puct(Settings):
    c: NonNegativeFloat
    children: PositiveInt  # kept per parent
    states: PositiveInt  # kept in all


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
    puct: Puct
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
    search: Search
    sandbox: Limits

    @computed_field  # type: ignore[prop-decorator]
    @property
    def iterations(self) -> int:
        """Attempts per seed, by which a report compares it with any other search."""
        return self.steps * self.parents * self.rollouts
