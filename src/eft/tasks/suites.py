"""Turns `tasks=` into tasks: names, suites and folders."""

import difflib
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from eft.errors import UserError
from eft.tasks.folder import load_family
from eft.tasks.held_out import held_out_by_name
from eft.tasks.task import Task


@cache
def built_in() -> dict[str, Task]:
    folders = sorted(path.parent for path in Path(__file__).parent.glob("catalog/*/task.yaml"))
    return {task.name: task for folder in folders for task in load_family(folder)}


def suites() -> dict[str, list[str]]:
    return {
        "training": [name for name in built_in() if not held_out_by_name(name)],
        "held_out": [name for name in built_in() if held_out_by_name(name)],
    }


def resolve(names: Sequence[str]) -> list[Task]:
    tasks: dict[str, Task] = {}
    for task in (task for name in names for task in _resolve_one(name)):
        if tasks.setdefault(task.name, task).version != task.version:
            raise UserError(f"two different tasks are named {task.name}; rename one")
    return list(tasks.values())


def _resolve_one(name: str) -> list[Task]:
    if name in built_in():
        return [built_in()[name]]
    if name in suites():
        return [built_in()[member] for member in suites()[name]]
    folder = Path(name).expanduser()
    if (folder / "task.yaml").is_file():
        return load_family(folder)
    close = difflib.get_close_matches(name, [*built_in(), *suites()], n=3)
    hint = f"did you mean {' or '.join(close)}?" if close else f"the suites are {', '.join(suites())}"
    raise UserError(f"{name!r} is not a task, a suite or a task folder; {hint}")
