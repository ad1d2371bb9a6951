"""Finished searches as a source of parents: their journals, and their tasks as they had them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from eft.config import SearchSettings, TaskSources
from eft.errors import UserError
from eft.migration import recorded_settings
from eft.runs import read_json, read_manifest
from eft.search.journal import TRANSITIONS, search_folder
from eft.search.results import ResultsFile
from eft.tasks.held_out import RunRecogniser
from eft.tasks.suites import built_in, expand, resolve
from eft.tasks.task import Evaluation, Task

_STAGES = ("eval", "collect", "ttrl")  # a policy search scores its children on episodes of its own budget


@dataclass(frozen=True)
class PastSearches:
    """The output folder of one command that searched."""

    folder: Path
    settings: dict[str, Any]  # as its run.json records them
    in_format_1: bool
    templates: dict[str, str]  # those of each task's prompts, by their content; format 1 has no record of them
    saved: ResultsFile

    @classmethod
    def open(cls, folder: Path) -> Self:
        if not folder.exists():
            raise UserError(f"parents={folder} does not exist")
        manifest = read_manifest(folder)
        if manifest is None or manifest["stage"] not in _STAGES:
            raise UserError(f"parents={folder} is not the output of `eft eval`, `eft collect` or `eft ttrl`")
        if not manifest["finished"]:
            raise UserError(f"parents={folder} is unfinished; run its `eft {manifest['stage']}` command again")
        templates = manifest["inputs"].get("prompts", {})
        return cls(folder, recorded_settings(manifest), manifest["format"] == 1, templates, ResultsFile.read(folder))

    @property
    def search(self) -> SearchSettings:
        """Its `search` settings, without a folder of templates, whose place is not recorded."""
        search = self.settings["search"]
        return SearchSettings(**search | {"templates": "short" if search["templates"] == "short" else None})

    def start(self, task: str) -> Evaluation:
        """The evaluation of the task's starting program."""
        return Evaluation(**read_json(self.folder / ".initial.json")[task])

    def journals(self, task: str) -> list[tuple[Path, int]]:
        """The journal of each of the task's seeds, and its number of attempts."""
        results = [result for result in self.saved.results if result.task == task]
        return [(search_folder(self.folder, task, each.seed) / TRANSITIONS, each.attempts) for each in results]

    def tasks(self, names: Sequence[str], places: Sequence[str], sources: TaskSources, gpu: bool) -> list[Task]:
        """Some of its tasks, in the version that it searched.

        `places` are task folders to look in first. `sources` says where data and interpreters are now.
        """
        entries = expand(self.settings["tasks"] if "tasks" in self.settings else [self.settings["task"]])
        ours = [name for name in names if name in built_in() and (name in entries or self.in_format_1)]
        upstream = {name: folder for name, folder in sources.upstream.items() if name in ours}
        common = {"start": self.settings["start"], "task_data": sources.task_data}
        cards = not self.in_format_1
        found = resolve(ours, TaskSources(**common, upstream=upstream), gpu, cards)
        if len(ours) < len(names):
            recorded: dict[str, Any] = {key: self.settings.get(key) for key in ("metric", "direction")}
            others = TaskSources(**common, **recorded, python=sources.python or self.settings.get("python"))
            try:
                found += resolve(places or [entry for entry in entries if entry not in built_in()], others, gpu, cards)
            except UserError as error:
                raise UserError(f"cannot find the tasks of {self.folder}; name them with tasks=: {error}") from None
        by_name = {task.name: task for task in found}
        for name in names:
            if name not in by_name:
                raise UserError(f"cannot find {name}, which {self.folder} searched; give its folder in tasks=")
            if self.saved.tasks[name].version not in (by_name[name].version, by_name[name].version_in_format_1):
                raise UserError(
                    f"{name} is not the task that {self.folder} searched: its files have changed, or that search "
                    "had another task_data= or upstream="
                )
        return [by_name[name] for name in names]


def searched_tasks(
    searches: Sequence[PastSearches], sources: TaskSources, gpu: bool = False, only: Sequence[str] | None = None
) -> dict[str, Task]:
    """The searches' tasks by name, ready to run. `only` chooses among them by name, suite or task folder."""
    searched = sorted({name for each in searches for name in each.saved.tasks})
    wanted = set(searched)
    places = [entry for entry in expand(only or ()) if entry not in searched and entry not in built_in()]
    if only is not None:
        if absent := [entry for entry in only if entry in built_in() and entry not in searched]:
            raise UserError(f"tasks= names {absent[0]}, which parents= did not search; it has {', '.join(searched)}")
        wanted &= {*expand(only), *_names_at(places, searches, sources, gpu)}
        if not wanted:
            raise UserError(f"tasks= names none of the tasks that parents= searched: {', '.join(searched)}")
    if absent := sorted(sources.upstream.keys() - wanted):
        raise UserError(f"upstream.{absent[0]} has no effect, since that is not among the tasks")
    tasks: dict[str, Task] = {}
    for each in searches:
        for task in each.tasks(sorted(wanted & each.saved.tasks.keys()), places, sources, gpu):
            if tasks.setdefault(task.name, task).version != task.version:
                raise UserError(f"the folders of parents= searched different versions of {task.name}; leave one out")
    return dict(sorted(tasks.items()))


def _names_at(places: Sequence[str], searches: Sequence[PastSearches], sources: TaskSources, gpu: bool) -> list[str]:
    """The names of the tasks that some entries of `tasks=` stand for."""
    if not places:
        return []
    python = sources.python or next(filter(None, (each.settings.get("python") for each in searches)), None)
    return [task.name for task in resolve(places, TaskSources(task_data=sources.task_data, python=python), gpu)]


def held_out_by_content(tasks: Mapping[str, Task]) -> dict[str, str]:
    """The tasks that are held-out ones under another name, each with the reason."""
    recogniser = RunRecogniser()
    for name, task in tasks.items():
        recogniser.add(name, [], task.statement.encode(errors="replace"), task.program.encode(errors="replace"))
    found = recogniser.matches().items()
    return {name: f"held out, as {match.task}" for name, matches in found for match in matches if match.held_out}
