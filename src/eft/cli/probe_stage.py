"""What `eft probe` settles before it runs: the prompts, the model or the checkpoints, and whether work is left."""

from collections.abc import Sequence
from pathlib import Path

from eft.cli.search_stages import ask_the_endpoint, confirm_the_served_model, folder_behind, settle_model
from eft.config import ModelSource
from eft.errors import UserError
from eft.identity import Identity
from eft.models.checkpoints import hash_model
from eft.probe.choosing import FINAL, checkpoints_of, unfit_for_choosing
from eft.probe.planning import ProbePlan
from eft.probe.settings import ProbeConfig
from eft.runs import NOTHING_UPCOMING, Upcoming
from eft.search.event_loop import run_to_the_end
from eft.search.fixed_prompts import DrawnPrompts
from eft.search.past_searches import PastSearches, held_out_by_content, searched_tasks
from eft.search.per_task import check_templates
from eft.tasks.task import Task


def plan_probe(config: ProbeConfig, upcoming: Upcoming = NOTHING_UPCOMING) -> ProbePlan:
    """The probe of one model, endpoint or script."""
    searches, tasks = _searches_and_tasks(config)
    return _plan(config, DrawnPrompts(searches, tasks.values(), config.seed, config.prompts), upcoming)


def plan_checkpoints(config: ProbeConfig) -> tuple[dict[str, ProbePlan], dict[str, str]]:
    """A probe of each checkpoint on the validation tasks, and the reason for each task that is left out."""
    assert config.checkpoints is not None
    checkpoints = checkpoints_of(config.checkpoints)
    searches, tasks = _searches_and_tasks(config)
    left_out = held_out_by_content(tasks) | unfit_for_choosing(tasks, checkpoints[FINAL])
    if len(left_out) == len(tasks):
        reasons = "; ".join(f"{name} is {reason}" for name, reason in list(left_out.items())[:5])
        raise UserError(
            f"parents= has no validation task to choose a checkpoint on ({reasons}); it needs searches of tasks that "
            "are neither held out nor trained on, such as those of the prepared data's validation split"
        )
    validation = [task for task in tasks.values() if task.name not in left_out]
    drawn = DrawnPrompts(searches, validation, config.seed, config.prompts)
    plans = {}
    for name, folder in checkpoints.items():
        own = {"checkpoints": None, "model": ModelSource(path=str(folder)), "out": config.out / name}
        plans[name] = _plan(config.model_copy(update=own), drawn, NOTHING_UPCOMING)
    return plans, left_out


def identity_of_the_choice(training: Path) -> Identity:
    """Of the folder that holds the checkpoints' probes. Each of those guards its own settings."""
    return Identity("probe", inputs={"checkpoints": hash_model(checkpoints_of(training)[FINAL])})


def check_probe(plan: ProbePlan) -> bool:
    """Whether the probe has finished. If not, raise now whatever would stop it from starting."""
    if plan.is_finished() and plan.model and not plan.unsettled:
        confirm_the_served_model(plan.config)
        return True
    check_endpoint(plan.config)
    return False


def check_endpoint(config: ProbeConfig) -> None:
    if config.endpoint.url:
        run_to_the_end(ask_the_endpoint(config))


def _searches_and_tasks(config: ProbeConfig) -> tuple[Sequence[PastSearches], dict[str, Task]]:
    searches = [PastSearches.open(folder) for folder in config.parents]
    tasks = searched_tasks(searches, config, config.sandbox.gpu, config.tasks)
    if config.search:
        check_templates(config.search, list(tasks.values()))
    return searches, tasks


def _plan(config: ProbeConfig, drawn: DrawnPrompts, upcoming: Upcoming) -> ProbePlan:
    config, model, unsettled = settle_model(config, config.weights or folder_behind(config.endpoint), upcoming)
    return ProbePlan(config, drawn, model, unsettled)
