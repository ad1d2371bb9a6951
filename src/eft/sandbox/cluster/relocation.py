"""Translates the paths in a job to a node's, and those in its outcome back, so that no record shows where it ran."""

import os
import re
import sysconfig
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from eft.machine import PACKAGE
from eft.sandbox.cluster.listing import Listing
from eft.sandbox.cluster.store import under
from eft.sandbox.job import Job, Outcome


def installed_at() -> tuple[str, ...]:
    """Where eft, the libraries and Python's own modules are on this machine. Tracebacks name them."""
    return str(PACKAGE), sysconfig.get_path("purelib"), sysconfig.get_path("stdlib")


class Relocation:
    """For the jobs of one listing. `root` has copies of its files, or is None if they are where the job says."""

    def __init__(self, listing: Listing, root: Path | None, drivers_installation: tuple[str, ...]) -> None:
        self._root = root
        self._drivers_package = Path(drivers_installation[0])
        self._copied = {place for path in listing.files for place in (path, *path.parents)} | set(listing.readable)
        there = {str(path): str(under(root, path)) for path in listing.readable} if root else {}
        back = dict(zip(installed_at(), drivers_installation, strict=True))
        if root:
            back[str(root)] = ""
        self._text_there = _replacer(there, before=r"(?<![\w./-])")
        self._text_back = _replacer({ours: theirs for ours, theirs in back.items() if ours != theirs})

    def job(self, job: Job) -> Job:
        """A program or its input may spell out a path that it may read, so text is translated too."""
        access = job.access
        if self._root:
            variables = self._there(dict(access.environment))
            readable, judge_writes = self._there((access.readable, access.judge_writes))
            access = replace(access, readable=readable, judge_writes=judge_writes, environment=variables)
            job = replace(job, files=self._there(dict(job.files)), arguments=self._there(job.arguments), access=access)
        return replace(job, judge=job.judge and self._judge(job.judge))

    def outcome(self, outcome: Outcome) -> Outcome:
        if not self._text_back:
            return outcome
        translate = self._text_back
        return Outcome(**mapped(vars(outcome), lambda leaf: translate(leaf) if isinstance(leaf, str) else leaf))

    def _judge(self, path: Path) -> Path:
        if path.is_relative_to(self._drivers_package):
            return PACKAGE / path.relative_to(self._drivers_package)
        return under(self._root, path) if self._root else path

    def _there(self, data: Any) -> Any:
        return mapped(data, self._leaf_there)

    def _leaf_there(self, leaf: Any) -> Any:
        if isinstance(leaf, Path) and self._root and leaf in self._copied:
            return under(self._root, leaf)
        if isinstance(leaf, Path) and self._text_there:
            return Path(self._text_there(os.fspath(leaf)))
        if type(leaf) is str and self._text_there:
            return self._text_there(leaf)
        return leaf


def mapped(data: Any, change: Callable[[Any], Any]) -> Any:
    """Nested lists, tuples and dicts, with `change` applied to everything else in them."""
    if type(data) in (list, tuple):
        return type(data)(mapped(item, change) for item in data)
    if type(data) is dict:
        return {key: mapped(item, change) for key, item in data.items()}
    return change(data)


def _replacer(paths: Mapping[str, str], before: str = "") -> Callable[[str], str] | None:
    """A function that replaces each of these paths in a text, unless it is only the start of a longer name."""
    if not paths:
        return None
    longest_first: Iterable[str] = sorted(paths, key=len, reverse=True)
    pattern = re.compile(rf"{before}(?:{'|'.join(map(re.escape, longest_first))})(?![\w-]|\.\w)")
    return lambda text: pattern.sub(lambda found: paths[found[0]], text)
