"""Test-time RL (TTT-Discover): a model goes on learning, in an adapter, while it searches one task.

accelerate launch train/ttrl.py model=qwen3-8b model.path=Finch-8B task=erdos_min_overlap
"""

from functools import partial

from eft.cli import run_stage
from eft.cli.search_stages import check_search, plan_search
from eft.config import TestTimeRL
from eft.models import claim_device
from eft.runs import Upcoming, read_manifest
from eft.search.cost import estimate
from eft.search.event_loop import run_to_the_end
from eft.search.runner import show_outcomes
from eft.terminal import is_main_process, say


def main(config: TestTimeRL) -> None:
    plan = plan_search("ttrl", config)
    (task,) = plan.tasks
    say(estimate(plan.config, [task]))
    if config.dry_run:
        return
    finished = (read_manifest(config.out) or {}).get("finished")

    claim_device()
    # This takes seconds to import, so a mistake above is reported first.
    from eft.models.hardware import leave_ranks
    from eft.rl.actor import join_ranks
    from eft.rl.ttrl import discover

    assert isinstance(plan.config, TestTimeRL)
    join_ranks()
    work = partial(discover, plan.config, task)
    if is_main_process():
        show_outcomes(plan.run(work))
        found = "best program and adapter are" if config.learn else "best program is"
        say(f"Each seed's {found} in {config.out / task.name}")
    elif not finished:
        run_to_the_end(work(lambda: None))
    leave_ranks()


def check(config: TestTimeRL, upcoming: Upcoming) -> bool:
    return check_search(plan_search("ttrl", config, upcoming))


if __name__ == "__main__":
    run_stage("ttrl", TestTimeRL, main)
