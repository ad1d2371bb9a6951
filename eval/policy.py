"""EvoPolicyGym: an agent edits a control policy under a budget of episodes → its return on held-out ones."""

from dataclasses import replace
from functools import partial
from statistics import fmean, stdev

from eft.cli import run_stage
from eft.cli.search_stages import check_search, open_mutator, plan_search
from eft.config import PolicyConfig
from eft.errors import UserError
from eft.models.checkpoints import ModelDescription
from eft.policy.snapshots import read_policy, snapshot_id
from eft.runs import NOTHING_UPCOMING, Upcoming
from eft.search.cost import estimate
from eft.search.results import SearchResult
from eft.search.runner import SearchPlan
from eft.terminal import say, show_table


def main(config: PolicyConfig) -> None:
    plan = plan_benchmark(config, NOTHING_UPCOMING)
    if config.weights or config.endpoint.url:
        say(f"At most {estimate(config, plan.tasks)}")
    if config.dry_run:
        return

    from eft.policy.benchmark import run_benchmark  # OpenEvolve takes half a second to import

    assert isinstance(plan.config, PolicyConfig)
    program = read_policy(config.program) if config.program else None
    results = plan.run(partial(run_benchmark, plan.config, plan.tasks, program, open_mutator)).results
    show_results(results)
    say(f"Wrote {config.out}")


def check(config: PolicyConfig, upcoming: Upcoming) -> bool:
    return check_search(plan_benchmark(config, upcoming))


def plan_benchmark(config: PolicyConfig, upcoming: Upcoming) -> SearchPlan:
    plan = plan_search("policy", config, upcoming)
    if others := [task.name for task in plan.tasks if task.environment is None]:
        raise UserError(f"{others[0]} is not a Gymnasium environment; use `eft eval` for it")
    if upcoming.includes(config.program):
        return replace(plan, model=None)
    if config.program:
        return replace(plan, model=ModelDescription(config.program.name, snapshot_id(read_policy(config.program))))
    if config.agent:
        return replace(plan, model=ModelDescription(config.agent.split()[0]))
    return plan


def show_results(results: list[SearchResult]) -> None:
    has_secret_pool = any(result.secret_returns for result in results)
    columns = ["task", "seed", "submissions", "episodes", "random", "starter", "held-out mean ± s.e."]
    rows = []
    for result in results:
        row = [result.task, result.seed, len(result.submissions), result.episodes]
        row += [f"{result.random:.5g}", f"{result.initial:.5g}", mean_and_error(result.held_out_returns)]
        rows.append([*row, mean_and_error(result.secret_returns)] if has_secret_pool else row)
    show_table([*columns, "on secret episodes"] if has_secret_pool else columns, rows)
    for result in results:
        if result.error:
            say(f"{result.task}, seed {result.seed} has no score: {result.error}")


def mean_and_error(returns: list[float] | None) -> str:
    if not returns:
        return ""
    if len(set(returns)) == 1:
        return f"{returns[0]:.5g} (all alike)"
    return f"{fmean(returns):.5g} ± {stdev(returns) / len(returns) ** 0.5:.2g}"


if __name__ == "__main__":
    run_stage("policy", PolicyConfig, main)
