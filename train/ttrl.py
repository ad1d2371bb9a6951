"""Test-time RL (TTT-Discover): a model goes on learning, in an adapter, while it searches one task.

accelerate launch train/ttrl.py model=qwen3-8b model.path=Finch-8B task=erdos_min_overlap
"""

import asyncio
from functools import partial

from eft.cli import run_stage
from eft.config import TestTimeRL
from eft.models.checkpoints import describe_weights
from eft.runs import read_manifest
from eft.search.cost import estimate
from eft.search.runner import with_results
from eft.tasks.suites import resolve_one
from eft.terminal import is_main_process, say, show_outcomes


def main(config: TestTimeRL) -> None:
    task = resolve_one(config.task, config)
    say(estimate(config, [task]))
    if config.dry_run:
        return
    model = describe_weights(config.model.weights) if is_main_process() else {}
    finished = (read_manifest(config.out) or {}).get("finished")

    # This takes seconds to import, so a mistake above is reported first.
    from eft.rl.ttrl import discover, join_ranks

    ranks, work = join_ranks(), partial(discover, config, task)
    if is_main_process():
        show_outcomes(with_results("ttrl", config, [task], model, work))
        say(f"Each seed's best program{' and adapter' * config.learn} is in {config.out / task.name}")
    elif not finished:
        asyncio.run(work(lambda: None))
    ranks.destroy_process_group()


if __name__ == "__main__":
    run_stage("ttrl", TestTimeRL, main)
