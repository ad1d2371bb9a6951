"""A run's extent: its tasks, seeds and iterations. The same command may change them, but never to leave work out."""

from collections.abc import Sequence

from eft.config import SearchConfig
from eft.errors import UserError
from eft.search.journal import TRANSITIONS, begun_searches, count_attempts, search_folder
from eft.tasks.task import Task

GROWING_STAGES = ("eval", "collect")  # a policy's hidden episodes are played once all of its searches have ended


def attempts_made(config: SearchConfig) -> dict[tuple[str, int], int]:
    """The attempts that `config.out` holds, by task and seed."""
    out = config.out
    return {search: count_attempts(search_folder(out, *search) / TRANSITIONS) for search in begun_searches(out)}


def refuse_to_leave_work_out(config: SearchConfig, tasks: Sequence[Task]) -> None:
    """Raise unless the command covers every attempt in its folder, so that the results are those of the journals."""
    made = attempts_made(config)
    other_tasks = sorted({task for task, _ in made} - {task.name for task in tasks})
    seeds = sorted({seed for _, seed in made}.union(config.seed_numbers))
    longest = max(made.values(), default=0)
    if other_tasks:
        left_out = f"searches of {', '.join(other_tasks[:5])}"
        advice = "name those in tasks= too"
    elif len(seeds) > len(config.seed_numbers):
        left_out = "other seeds"
        advice = f"set seeds=[{','.join(map(str, seeds))}]"
    elif longest > config.iterations:
        left_out = f"a search of {longest} attempts"
        advice = f"set iterations={longest} or more"
    else:
        return
    raise UserError(
        f"{config.out} was made with different settings: it holds {left_out}, and a run can only grow; "
        f"{advice}, or choose another out="
    )
