"""Fixed prompts from finished searches → one mutator's replies, scored; or the best of a training's checkpoints."""

from eft.cli import run_stage
from eft.cli.probe_stage import check_endpoint, check_probe, identity_of_the_choice, plan_checkpoints, plan_probe
from eft.cli.search_stages import confirm_the_served_model, open_mutator
from eft.probe.settings import ProbeConfig
from eft.runs import Upcoming, is_finished, open_run
from eft.search.past_searches import PastSearches
from eft.terminal import say


def main(config: ProbeConfig) -> None:
    if config.checkpoints:
        choose_a_checkpoint(config)
        return
    plan = plan_probe(config)
    say(plan.cost())
    if config.dry_run:
        return
    if plan.is_finished():
        confirm_the_served_model(plan.config)
    plan.run(open_mutator)

    from eft.analysis.probe_report import show_probe  # SciPy takes a second to import

    show_probe(config.out)
    say(f"Wrote {config.out}")


def choose_a_checkpoint(config: ProbeConfig) -> None:
    assert config.checkpoints is not None
    plans, left_out = plan_checkpoints(config)
    for reason in sorted(set(left_out.values())):
        say(f"Left out, since they are {reason}: {', '.join(name for name in left_out if left_out[name] == reason)}.")
    for name, plan in plans.items():
        say(f"{name}: {plan.cost()}")
    if config.dry_run:
        return

    from eft.analysis.probe_choice import write_choice

    with open_run(config.out, identity_of_the_choice(config.checkpoints)) as run:
        finished = [plan.is_finished() for plan in plans.values()]  # which refuses other settings
        if not all(finished):
            run.start()
        for plan in plans.values():
            plan.run(open_mutator)
        write_choice(config.out, {name: str(plan.config.weights) for name, plan in plans.items()}, left_out)
        run.finish()


def check(config: ProbeConfig, upcoming: Upcoming) -> bool:
    if upcoming.includes(*config.parents, config.checkpoints):
        for folder in config.parents:
            if not upcoming.includes(folder):
                PastSearches.open(folder)
        check_endpoint(config)
        return False
    if config.checkpoints is None:
        return check_probe(plan_probe(config, upcoming))
    plans, _ = plan_checkpoints(config)
    chosen = is_finished(config.out, identity_of_the_choice(config.checkpoints))
    return all([chosen, *map(check_probe, plans.values())])


if __name__ == "__main__":
    run_stage("probe", ProbeConfig, main)
