"""EvoPolicyGym: an agent edits a control policy under a budget of episodes → its return on held-out ones."""

from functools import partial
from statistics import stdev
from typing import Any

from eft.cli import run_stage
from eft.cli.searches import describe, open_mutator
from eft.config import PolicySearching
from eft.errors import UserError
from eft.policy.snapshots import read_policy, snapshot_id
from eft.search.cost import estimate
from eft.search.runner import with_results
from eft.tasks.suites import resolve
from eft.terminal import say, show_table


def main(config: PolicySearching) -> None:
    program = read_policy(config.program) if config.program else None
    tasks = resolve(config.tasks, config)
    if others := [task.name for task in tasks if task.environment is None]:
        raise UserError(f"{others[0]} is not a Gymnasium environment; use `eft eval` for it")
    if config.weights or config.endpoint.url:
        say(f"At most {estimate(config, tasks)}")
    if config.dry_run:
        return

    from eft.policy.benchmark import run_benchmark  # OpenEvolve takes half a second to import

    if config.program and program is not None:
        agent = {"name": config.program.name, "weights_hash": snapshot_id(program)}
    else:
        agent = {"name": config.agent.split()[0]} if config.agent else describe(config)
    work = partial(run_benchmark, config, tasks, program, open_mutator)
    results = with_results("policy", config, tasks, agent, work)
    show_table(
        ["task", "seed", "submissions", "episodes", "random", "starter", "held-out mean ± s.e."],
        [
            (
                r["task"],
                r["seed"],
                len(r["submissions"]),
                r["episodes"],
                *map(brief, (r["random"], r["initial"])),
                mean(r),
            )
            for r in results
        ],
    )
    for result in results:
        if result["error"]:
            say(f"{result['task']}, seed {result['seed']} has no score: {result['error']}")
    say(f"Wrote {config.out}")


def brief(value: float) -> str:
    return f"{value:.5g}"


def mean(result: dict[str, Any]) -> str:
    returns = result["held_out_returns"]
    return f"{brief(result['held_out_mean'])} ± {stdev(returns) / len(returns) ** 0.5:.2g}" if returns else ""


if __name__ == "__main__":
    run_stage("policy", PolicySearching, main)
