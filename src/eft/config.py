"""The settings that several stages share. Hydra composes them from conf/, and these classes check them."""

import json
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
    field_serializer,
    field_validator,
    model_validator,
)

# YAML reads `out: 2027` as a number, and the shell does not expand a ~ inside a quoted list.
UserPath = Annotated[Path, BeforeValidator(lambda value: Path(str(value)).expanduser().absolute())]
one_or_many = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])

# The settings of TRL's config that have their effect under our trainers. Any other is refused.
TRAINER_KEYS = """
    num_train_epochs max_steps max_length train_sampling_strategy
    learning_rate lr_scheduler_type lr_scheduler_kwargs warmup_steps
    optim optim_args weight_decay adam_beta1 adam_beta2 adam_epsilon max_grad_norm
    bf16 tf32 full_determinism neftune_noise_alpha activation_checkpointing_kwargs
    logging_strategy logging_steps logging_first_step log_level log_level_replica report_to run_name
    eval_steps eval_delay eval_on_start save_strategy save_steps ddp_timeout save_total_limit
    beta desirable_weight undesirable_weight disable_dropout
""".split()
# What to use in place of some of the others.
_TRAINER_ADVICE = {
    "gradient_accumulation_steps per_device_train_batch_size": "set batch_size= and micro_batch_tokens=",
    "gradient_checkpointing activation_checkpointing activation_offloading": "set recompute= or memory_gb=",
    "packing padding_free truncation_mode": "samples are never packed or cut",
    "shuffle_dataset": "samples are shuffled, unless +trainer.train_sampling_strategy=sequential",
    "completion_only_loss assistant_only_loss loss_type label_smoothing_factor": "the loss is fixed",
    "precompute_ref_log_probs sync_ref_model": "reference log-probabilities are always computed first",
    "fp16": "set trainer.bf16=",
    "output_dir resume_from_checkpoint": "set out=; the same command resumes",
    "deepspeed fsdp": "set zero=",
    "seed data_seed": "set seed=",
    "torch_compile use_liger_kernel": "set compile=",
    "push_to_hub": "use `eft export push_to_hub=`",
}


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    def without_effect(self) -> dict[str, str]:
        """The keys that would change nothing, given the other settings, and why. Setting one is refused."""
        return {}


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


class TrainingConfig(Settings):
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
    compile: bool | None
    fp8: bool
    peft: Literal["lora"] | None
    lora: Lora
    wandb: bool | None
    dry_run: bool
    gpus: PositiveInt | None
    trainer: dict[str, Any]

    @field_validator("trainer")
    @classmethod
    def _only_keys_with_an_effect(cls, trainer: dict[str, Any]) -> dict[str, Any]:
        for key in trainer:
            if key not in TRAINER_KEYS:
                known = (advice for keys, advice in _TRAINER_ADVICE.items() if key in keys.split())
                advice = next(known, f"there is no such setting among those that do: {', '.join(TRAINER_KEYS)}")
                raise ValueError(f"trainer.{key} has no effect here; {advice}")
        if trainer.get("train_sampling_strategy") not in (None, "random", "sequential"):
            raise ValueError("trainer.train_sampling_strategy must be random or sequential")
        if trainer.get("save_strategy") not in (None, "steps", "no"):
            raise ValueError("trainer.save_strategy must be steps or 'no'")
        if trainer.get("logging_strategy") not in (None, "steps", "no"):
            raise ValueError("trainer.logging_strategy must be steps or 'no'")
        return trainer

    def without_effect(self) -> dict[str, str]:
        keys = {}
        if self.peft is None:
            keys["lora"] = "it needs peft=lora"
        if not self.dry_run:
            keys["gpus"] = "it is for dry_run=true; to train on several GPUs, use `accelerate launch`"
        return keys


class PuctSettings(Settings):
    c: NonNegativeFloat = 1.0
    children: PositiveInt = 2  # kept per parent
    states: PositiveInt = 1000  # kept in all


class SearchSettings(Settings):
    """How parents are chosen, and what their prompts show and ask for."""

    # These have defaults so that a user's own file need not list them.
    choose: str = "islands"  # a module of eft.search.parents, or a file
    at_once: PositiveInt | None = None
    puct: PuctSettings = PuctSettings()
    options: dict[str, Any] = {}  # for a chooser of the user's own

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
        if self.choose != "puct":
            keys["search.puct"] = "it is for search=puct"
        return keys


class Endpoint(Settings):
    url: str | None
    model: str | None
    key_env: str
    concurrency: PositiveInt
    timeout: PositiveFloat | None
    retries: NonNegativeInt
    request: dict[str, Any]
    same_model: bool

    @field_serializer("request")
    def _as_one_value(self, request: dict[str, Any]) -> str:
        """For the record, where a field that is null must differ from one that is not named."""
        return json.dumps(request, sort_keys=True)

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
    readable: Annotated[tuple[UserPath, ...], one_or_many] = ()
    environment: Annotated[tuple[str, ...], one_or_many] = ()  # names only: the values are never recorded
    gpu: bool = False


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


class SearchConfig(TaskSources):
    """What `eft collect` and `eft eval` have in common."""

    tasks: Annotated[list[str], one_or_many, Field(min_length=1)]
    seeds: PositiveInt
    iterations: PositiveInt
    out: UserPath
    model: ModelSource
    endpoint: Endpoint
    scripted: bool
    temperature: NonNegativeFloat | None
    top_p: Annotated[float, Field(gt=0, le=1)] | None
    max_new_tokens: PositiveInt
    thinking: bool | None
    thinking_like: UserPath | None
    serve: Literal["auto", "vllm", "local"]
    token_cap: PositiveInt | None
    dry_run: bool
    generation_batch: PositiveInt
    search: SearchSettings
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

    def without_effect(self) -> dict[str, str]:
        keys = {
            f"model.{key}": "it is for training" for key in Model.model_fields if key not in ModelSource.model_fields
        }
        if not self.endpoint.url:
            keys["endpoint.request"] = "it needs endpoint.url"
        return keys | self.search.without_effect()


class PolicyConfig(SearchConfig):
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
        return super().without_effect() | for_agents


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
