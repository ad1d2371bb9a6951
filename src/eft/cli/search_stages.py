"""What the commands that search have in common: settling their terms, checking them, and choosing the mutator."""

import asyncio
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path

from eft.config import Endpoint, Limits, MutatorConfig, SearchConfig, TestTimeRL
from eft.config.rl import LearningConfig
from eft.errors import UserError
from eft.llm.mutator import Mutator
from eft.llm.provision import open_server
from eft.llm.scripted import scripted_mutator
from eft.machine import gpu_count
from eft.migration import as_before_start, as_in_format_1
from eft.models.checkpoints import PROVENANCE, ModelDescription, Provenance
from eft.models.thinking import resolve_thinking, template_of
from eft.runs import (
    NOTHING_UPCOMING,
    Upcoming,
    began_before_start,
    began_in_format_1,
    enclosing_experiments,
    read_manifest,
)
from eft.sandbox.client import Sandbox
from eft.search.cost import estimate, estimate_hours
from eft.search.event_loop import run_to_the_end
from eft.search.growth import attempts_made
from eft.search.per_task import check_templates
from eft.search.results import SEARCHING_STAGES, ResultsFile
from eft.search.runner import SearchPlan, search_all
from eft.search.starts import require_valid_starts
from eft.search.terms import read_terms
from eft.tasks.suites import chosen_in_bulk, resolve, resolve_one
from eft.tasks.task import Task
from eft.terminal import say
from eft.tracking import use_wandb

_started_well: set[tuple[str, Limits]] = set()  # task versions, which a pipeline's evaluations have in common


def plan_search(stage: str, config: SearchConfig | TestTimeRL, upcoming: Upcoming = NOTHING_UPCOMING) -> SearchPlan:
    """Resolve the tasks, the model and the thinking mode. A dry run, which reads no weights, gets no model."""
    from_format_1 = began_in_format_1(config.out)
    if from_format_1:
        config = as_in_format_1(config, is_step=bool(enclosing_experiments(config.out)))
    if began_before_start(config.out):
        config = as_before_start(config)
    weights: str | None
    if isinstance(config, TestTimeRL):
        tasks = [resolve_one(config.task, config, config.sandbox.gpu, cards=not from_format_1)]
        weights = config.model.weights
    else:
        tasks = resolve(config.tasks, config, config.sandbox.gpu, cards=not from_format_1)
        weights = config.weights or folder_behind(config.endpoint)
    check_templates(config.search, tasks)
    # One task of hundreds must not stop a collection. Evaluations are compared, so they need all of theirs.
    optional = frozenset(
        chosen_in_bulk(config.tasks) if stage == "collect" and isinstance(config, SearchConfig) else ()
    )
    config, model, unsettled = settle_model(config, weights, upcoming, from_format_1)
    return SearchPlan(stage, config, tasks, model, weights if model else None, unsettled, optional)


def settle_model[Config: MutatorConfig | LearningConfig](
    config: Config, weights: str | None, upcoming: Upcoming, from_format_1: bool = False
) -> tuple[Config, ModelDescription | None, tuple[str, ...]]:
    """The config with its thinking mode resolved, the model, and the settings that cannot be known yet."""
    if config.dry_run or upcoming.includes(weights):
        return config, None, ("thinking",)
    template = template_of(weights) if weights else None
    asked = config.thinking
    if template and asked is not None and resolve_thinking(template, asked) != asked and not from_format_1:
        raise UserError(f"thinking={str(asked).lower()} has no effect: the chat template of {weights} has no such mode")
    script = "rule-following mutator" if getattr(config, "scripted", None) == "rule" else "scripted mutator"
    model = ModelDescription.of(weights) if weights else ModelDescription(config.endpoint.model or script)
    if isinstance(config, LearningConfig) or config.thinking_like is None or asked is not None:
        return config, model, ()
    if upcoming.includes(config.thinking_like):
        return config, model, ("thinking",)
    mode = _thinking_mode_of(config.thinking_like)
    if template and resolve_thinking(template, mode) == resolve_thinking(template, None):
        return config, model, ()
    return config.model_copy(update={"thinking": mode}), model, ()


def folder_behind(endpoint: Endpoint) -> str | None:
    """vLLM names a model by its folder, so one of ours is known by its name."""
    return endpoint.model if endpoint.model and Path(endpoint.model, PROVENANCE).is_file() else None


def _thinking_mode_of(folder: Path) -> bool:
    """The mode that a checkpoint was trained in, that most prepared samples have, or that an evaluation ran in."""
    if provenance := Provenance.read(folder):
        return provenance.thinking
    manifest = read_manifest(folder) or {}
    if manifest.get("stage") == "prepare":
        from eft.data.prepared import Prepared  # it imports Arrow

        return Prepared.open(folder).mostly_thinking()
    if manifest.get("stage") in SEARCHING_STAGES and manifest["finished"]:
        return bool(read_terms(folder).get("thinking"))
    raise UserError(f"thinking_like={folder} is not a checkpoint of ours, prepared data or a finished evaluation")


def check_search(plan: SearchPlan) -> bool:
    """Whether the searches have finished. If not, raise now whatever would stop them from starting."""
    config = plan.config
    if plan.is_finished() and plan.model and not plan.unsettled:
        confirm_the_served_model(config)
        return True

    if isinstance(config, SearchConfig):
        use_wandb(config.wandb)

    async def try_out() -> None:
        if config.endpoint.url:
            await ask_the_endpoint(config)
        required = [task for task in plan.tasks if task.name not in plan.optional]
        tasks = [task for task in required if (task.version, config.sandbox) not in _started_well]
        if tasks:
            await _try_starting_programs(tasks, config.sandbox)

    run_to_the_end(try_out())
    return False


async def _try_starting_programs(tasks: Sequence[Task], limits: Limits) -> None:
    async with Sandbox(limits) as sandbox:
        require_valid_starts(tasks, await asyncio.gather(*(task.evaluate(task.program, sandbox) for task in tasks)))
    _started_well.update((task.version, limits) for task in tasks)


async def ask_the_endpoint(config: MutatorConfig | LearningConfig) -> None:
    """Raise unless it answers, with the model that has answered for this folder so far."""
    from eft.llm.connection import connect
    from eft.llm.served_model import ServerRecord, ask_which_model

    async with connect(config.endpoint, os.environ.get(config.endpoint.key_env, "")) as server:
        ServerRecord(config.out, await ask_which_model(server), config.endpoint.same_model)


def confirm_the_served_model(config: MutatorConfig | TestTimeRL) -> None:
    """Finished results must not pass for those of another model that now has the name. The server may be gone."""
    if config.endpoint.url:
        from eft.llm.connection import Unreachable

        with suppress(Unreachable):
            run_to_the_end(ask_the_endpoint(config))


def search(stage: str, config: SearchConfig) -> ResultsFile | None:
    """Run the searches of `eft collect` or `eft eval`. None in a dry run."""
    plan = plan_search(stage, config)
    assert isinstance(plan.config, SearchConfig)
    made = _attempts_to_keep(plan)
    if made:
        say(f"{config.out} holds {sum(made.values()):,} of the attempts already.")
    if not config.scripted:
        say(estimate(plan.config, plan.tasks, made))
    if config.dry_run:
        say(run_to_the_end(estimate_hours(plan.config, plan.tasks, made)))
        return None
    use_wandb(config.wandb)
    if (read_manifest(config.out) or {}).get("finished"):
        confirm_the_served_model(config)
    return plan.run(partial(search_all, plan, open_mutator))


def _attempts_to_keep(plan: SearchPlan) -> dict[tuple[str, int], int]:
    """The attempts of this run that its folder holds, by task and seed. A dry run goes on if it holds another."""
    assert isinstance(plan.config, SearchConfig)
    try:
        plan.is_finished()
    except UserError as refusal:
        if not plan.config.dry_run:
            raise
        say(f"The run itself would be refused: {refusal}.")
        return {}
    return attempts_made(plan.config)


@asynccontextmanager
async def open_mutator(config: MutatorConfig, sandbox: Sandbox) -> AsyncIterator[Mutator]:
    """Whoever writes the children. Each kind is imported only if it is used, since some take seconds."""
    replicas = max(gpu_count(), 1) if config.weights else 1
    # With auto, a card too small for the model's whole context gets the longest that fits.
    options = ["--data-parallel-size", str(replicas), "--max-model-len", "auto"]
    mutator: Mutator
    async with open_server(config, config.weights, config.out / ".vllm.log", options, {}) as server:
        if server:
            from eft.llm.endpoint import EndpointMutator
            from eft.llm.served_model import ask_which_model

            mutator = EndpointMutator(config, server, await ask_which_model(server))
        elif config.weights:
            from eft.llm.local import LocalMutator

            mutator = LocalMutator(config, config.weights, sandbox)
        else:
            mutator = scripted_mutator(config.scripted)
        if mutator.sampling and mutator.sampling.thinking:
            say("The model thinks before it answers. A model that it is to be compared with must think too.")
        yield mutator
