"""Lists tasks, whether each is ready, and what it lacks. It can download their data."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Annotated

from eft.cli import run_stage
from eft.config import Limits, TaskSources, one_or_many
from eft.errors import UserError
from eft.tasks import galapagos
from eft.tasks.card_source import CardSource
from eft.tasks.gym import environments
from eft.tasks.held_out import held_out_by_name
from eft.tasks.outside_data import OutsideData, Params, download
from eft.tasks.suites import built_in, expand, packaged, suites
from eft.terminal import say, show_table


class Config(TaskSources):
    tasks: Annotated[list[str], one_or_many] | None
    download: bool
    sandbox: Limits


def main(config: Config) -> None:
    names, from_package = choose(config.tasks)
    try:
        if config.download:
            download(data_needs(*choose(config.tasks or ["paper"])), config.task_data)
    finally:  # after a failed download, too, since it says what has come
        rows = [(name, use(name), *details(name, config)) for name in names]
        if config.tasks:
            rows += [package_row(each, config) for each in from_package]
        show_table(["task", "use", "domain", "state"], rows)
        if from_package:
            show_families(from_package, config)
        say("Suites: " + ", ".join(f"{suite} ({size})" for suite, size in suite_sizes(config).items()))


def choose(entries: Sequence[str] | None) -> tuple[list[str], list[CardSource]]:
    """The built-in tasks and those of open-galapagos that `tasks=` asks for."""
    known = expand([*built_in(), *suites()])
    if not entries:
        return sorted(known, key=lambda name: not held_out_by_name(name)), packaged(galapagos.SUITE)
    names = expand([entry for entry in entries if not galapagos.is_choice(entry)])
    if unknown := [name for name in names if name not in known]:
        raise UserError(f"{unknown[0]!r} is not a built-in task or suite, nor galapagos/NAME")
    from_package = {each.name: each for entry in entries if galapagos.is_choice(entry) for each in packaged(entry)}
    return names, list(from_package.values())


def data_needs(names: Sequence[str], from_package: Sequence[CardSource]) -> Iterator[tuple[OutsideData, Params]]:
    for name in names:
        if (family := built_in().get(name)) and family.data:
            yield family.data, family.tasks[name].params
    yield from (each.data for each in from_package if each.data)


def use(name: str) -> str:
    return "held out" if held_out_by_name(name) else "training"


def details(name: str, config: Config) -> tuple[str, str]:
    """The domain and the state of a built-in task."""
    family = built_in().get(name)
    if family is None:
        lack = None if environments.installed() else f"the simulators: {environments.INSTALL}"
        return environments.DOMAIN, state(lack)
    lack = family.lacks(name, config.task_data)
    if not lack and family.data and family.data.to_download(config.task_data, family.tasks[name].params):
        lack = f"{family.data.about}, to be downloaded from {family.data.hub}"
    return family.domain, state(lack)


def package_row(source: CardSource, config: Config) -> tuple[str, str, str, str]:
    lack = source.lacks(config, config.sandbox.gpu)
    return f"{galapagos.SUITE}/{source.card.name}", use(source.name), source.card.domain, state(lack)


def state(lack: str | None) -> str:
    return f"lacks {lack}" if lack else "ready"


def show_families(from_package: Sequence[CardSource], config: Config) -> None:
    """Count the package's tasks by family, and say once what each group of the others lacks."""
    families: dict[str, Counter[str]] = defaultdict(Counter)
    lacks: Counter[str] = Counter()
    for each in from_package:
        counts = families[each.card.family or "other"]
        if held_out_by_name(each.name):
            counts["held out"] += 1
        elif lack := each.lacks(config, config.sandbox.gpu):
            counts["not ready"] += 1
            lacks[lack] += 1
        else:
            counts["ready"] += 1
    columns = ["ready", "not ready", "held out"]
    rows = [*sorted(families.items()), ("all", sum(families.values(), Counter()))]
    say("")
    show_table(["open-galapagos family", *columns], [(name, *(row[key] for key in columns)) for name, row in rows])
    if lacks:
        say("")
        show_table(["tasks", "lack"], [(count, lack) for lack, count in lacks.most_common()])


def suite_sizes(config: Config) -> dict[str, int]:
    training = [each for each in packaged(galapagos.SUITE) if not held_out_by_name(each.name)]
    ready = sum(not each.lacks(config, config.sandbox.gpu) for each in training)
    return {suite: len(members) for suite, members in suites().items()} | {galapagos.SUITE: ready}


if __name__ == "__main__":
    run_stage("tasks", Config, main)
