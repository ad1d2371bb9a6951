"""Lists the built-in tasks, whether each is ready, and what it lacks."""

from typing import Annotated

from eft.cli import run_stage
from eft.config import TaskSources, one_or_many
from eft.errors import UserError
from eft.tasks.family import Family
from eft.tasks.gym import environments
from eft.tasks.held_out import held_out_by_name
from eft.tasks.suites import built_in, expand, suites
from eft.terminal import say, show_table


class Config(TaskSources):
    tasks: Annotated[list[str], one_or_many] | None


def main(config: Config) -> None:
    known = expand([*built_in(), *suites()])
    names = expand(config.tasks) if config.tasks else sorted(known, key=lambda name: not held_out_by_name(name))
    if unknown := [name for name in names if name not in known]:
        raise UserError(f"{unknown[0]!r} is not a built-in task or suite")
    rows = [(name, "held out" if held_out_by_name(name) else "training", *details(name, config)) for name in names]
    show_table(["task", "use", "domain", "state"], rows)
    say("Suites: " + ", ".join(f"{suite} ({len(members)})" for suite, members in suites().items()))


def details(name: str, config: Config) -> tuple[str, str]:
    if family := built_in().get(name):
        return family.domain, state(name, family, config)
    return environments.DOMAIN, "ready" if environments.installed() else f"lacks the simulators: {environments.INSTALL}"


def state(name: str, family: Family, config: Config) -> str:
    if lack := family.lacks(name, config.task_data):
        return f"lacks {lack}"
    if family.data and not config.task_data.get(family.data.key):
        return f"lacks {family.data.about}, to be downloaded from {family.data.hub}"
    return "ready"


if __name__ == "__main__":
    run_stage("tasks", Config, main)
