"""Turns `tasks=` into tasks: names, suites, Gymnasium ids and folders."""

import difflib
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from eft.config import TaskSources
from eft.errors import UserError
from eft.tasks.family import Family, Variant
from eft.tasks.gym import environments
from eft.tasks.held_out import held_out_by_name
from eft.tasks.task import Task
from eft.tasks.upstream import Upstream, is_upstream, third_party_task

_CATALOG = Path(__file__).with_name("catalog")
_NOT_IN_THE_PAPER = "circle_packing_32"  # it is used for test-time RL only


@cache
def built_in() -> dict[str, Family]:
    """Each task's family, by the task's name."""
    families = (Family.read(path.parent) for path in sorted(_CATALOG.glob("*/task.yaml")))
    return {name: family for family in families for name in family.tasks}


@cache
def suites() -> dict[str, list[str]]:
    paper = [name for name in built_in() if held_out_by_name(name) and name != _NOT_IN_THE_PAPER]
    return {
        "paper": paper,
        "offline": [name for name in paper if built_in()[name].data is None],
        "training": [name for name in built_in() if not held_out_by_name(name)],
        **environments.catalog()["suites"],
    }


def expand(names: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(member for name in names for member in suites().get(name, [name])))


def resolve(names: Sequence[str], sources: TaskSources) -> list[Task]:
    """Every task, ready to run. Otherwise one error names all that is lacking."""
    if unknown := sorted(sources.upstream.keys() - built_in().keys()):
        raise UserError(f"upstream.{unknown[0]} is not a built-in task")
    wanted: list[Task | tuple[str, Family]] = [each for name in expand(names) for each in _find(name, sources)]
    lacking: dict[str, list[str]] = {}
    for name, family in (each for each in wanted if isinstance(each, tuple)):
        if lack := family.lacks(name, sources.task_data):
            lacking.setdefault(lack, []).append(name)
    if lacking:
        lacks = "; ".join(f"for {', '.join(names)}, {lack}" for lack, names in lacking.items())
        raise UserError(f"not every task is ready (tasks=offline needs no data). Lacking: {lacks}")
    tasks: dict[str, Task] = {}
    for task in (_build(*each, sources) if isinstance(each, tuple) else each for each in wanted):
        if tasks.setdefault(task.name, task).version != task.version:
            raise UserError(f"two different tasks are named {task.name}; rename one")
    _refuse_settings_for_other_tasks(list(tasks.values()), sources)
    return list(tasks.values())


def _refuse_settings_for_other_tasks(tasks: Sequence[Task], sources: TaskSources) -> None:
    if absent := sorted(sources.upstream.keys() - {task.name for task in tasks}):
        raise UserError(f"upstream.{absent[0]} has no effect, since that is not among the tasks")
    # A folder that began in format 1 has metric=mean, whatever its tasks.
    for key, value in {"python": sources.python, "metric": sources.metric != "mean" and sources.metric}.items():
        if value and not any(task.third_party for task in tasks):
            raise UserError(
                f"{key}= has no effect here: it is for a third party's evaluator, and none of these tasks has one"
            )


def resolve_one(name: str, sources: TaskSources) -> Task:
    task, *others = resolve([name], sources)
    if others:
        raise UserError(f"task={name} names {len(others) + 1} tasks; choose one")
    return task


def _find(name: str, sources: TaskSources) -> Sequence[Task | tuple[str, Family]]:
    folder = Path(name).expanduser()
    if name in built_in():
        return [(name, built_in()[name])]
    if (folder / "task.yaml").is_file():
        family = Family.read(folder)
        return [(member, family) for member in family.tasks]
    if (folder / "statement.txt").is_file():
        return [_frontier_cs_problem(folder.resolve())]
    if is_upstream(folder):
        return [third_party_task(folder, sources)]
    if environments.is_environment(name):
        return [environments.policy_task(name)]
    close = difflib.get_close_matches(name, expand([*suites(), *built_in()]) + list(suites()), n=3)
    hint = f"did you mean {' or '.join(close)}?" if close else "`eft tasks` lists them"
    raise UserError(f"{name!r} is not a task, a suite, a Gymnasium id or a task folder; {hint}")


def _build(name: str, family: Family, sources: TaskSources) -> Task:
    variant = family.tasks[name]
    try:
        files = family.data.files(sources.task_data, variant.params) if family.data else []
    except UserError as error:
        raise UserError(f"{name} lacks {error}") from None
    upstream = Upstream.read(sources.upstream[name]) if name in sources.upstream else None
    return family.task(name, variant, files, upstream)


def _frontier_cs_problem(folder: Path) -> Task:
    family = Family.read(_CATALOG / "frontier_cs")
    assert family.data is not None
    files = [path for pattern in family.data.patterns for path in sorted(folder.glob(pattern.format(problem=".")))]
    name = f"frontier_cs_{folder.name}" if folder.name.isdigit() else folder.name
    return family.task(name, Variant(params={"problem": folder.name}), files)
