"""Finds the runs in what `sources=` names, and the task that each belongs to."""

import importlib
import os
import pkgutil
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic import model_validator

from eft.config import Objective
from eft.data import sources
from eft.data.logs import Log
from eft.errors import UserError
from eft.identity import digest, digest_files, digest_lines
from eft.models.hub import download, is_hub_id
from eft.tasks.held_out import match_name

_HEAD_BYTES = 1 << 16

# A folder named from these words and digits alone names a run, not a task.
_RUN_WORDS = (
    "runs?|seeds?|trials?|repeat|reps?|outputs?|out|results?|logs?|exps?|experiment|v|old|new|copy|final|"
    "diff|rewrite|full|evolution|trace|checkpoints?|db|openevolve|skydiscover|evox|adaevolve|shinka"
)
_RUN_NAME = re.compile(rf"(?:{_RUN_WORDS}|[\d\W_]|(?<=\d)t(?=\d))+", re.IGNORECASE)


class Source(Objective):
    path: str
    task: str | None = None
    domain: str | None = None
    licence: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        fields = value if isinstance(value, dict) else {"path": value}
        path = os.path.expanduser(str(fields.get("path", "")))  # noqa: PTH111  (it may be a hub id)
        if not path:
            raise ValueError("a source needs a path")
        return {**fields, "path": path if is_hub_id(path) else str(Path(path).absolute())}

    @property
    def name(self) -> str:
        return self.path if is_hub_id(self.path) else Path(self.path).name


@dataclass(frozen=True)
class FoundLog:
    source: Source
    log: Log
    folder_names: tuple[str, ...]  # any of them may name a held-out task

    @property
    def objective(self) -> Objective:
        """The user's choice of score, or else the log's own, which is known once reading has begun."""
        return self.source if self.source.metric else self.log.objective

    def content_hash(self) -> str:
        """A hash of the log's files, and of all else that is taken from where they lie and how they were named."""
        # SQLite keeps a running search's last rows in a second file.
        files = [path for file in self.log.files for path in (file, Path(f"{file}-wal")) if path.exists()]
        hashes = sorted(digest_lines(path) if path.suffix == ".jsonl" else digest_files([path]) for path in files)
        held_out = [match_name(name) for name in self.folder_names]
        described = self.source.model_dump(exclude={"path"})
        return digest(hashes, self.log.task, self.source.name, described, str(held_out))


@cache
def formats() -> dict[str, ModuleType]:
    names = sorted(module.name for module in pkgutil.iter_modules(sources.__path__))
    return {name: importlib.import_module(f"{sources.__name__}.{name}") for name in names}


def discover(source: Source) -> list[FoundLog]:
    root = (
        download(source.path, "dataset", ["*.parquet"])
        if is_hub_id(source.path)
        else Path(os.path.normpath(source.path))
    )
    if not root.exists():
        raise UserError(f"source {root} does not exist")
    logs: dict[tuple[str, Path], Log] = {}
    for path in _files(root):
        head = _head(path)
        for name, module in formats().items():
            if run := module.recognise(path, head):
                logs.setdefault((name, run), Log(name, run, [], task_name(run))).files.append(path)
                break
    if not logs:
        raise UserError(
            f"no search logs in {root}; expected OpenEvolve or SkyDiscover checkpoints, an OpenEvolve trace, "
            "a ShinkaEvolve database, an open-galapagos run or its ETIF export, Finch Collection Parquet or "
            "transitions.jsonl. By default OpenEvolve saves nothing before iteration 100; "
            "set evolution_trace.enabled: true in its config"
        )
    return [FoundLog(source, log, _folder_names(log, root)) for log in logs.values()]


def task_name(run: Path) -> str:
    """The nearest folder whose name says more than "run 2" or "output"."""
    return next((name for name in reversed(run.parts) if not _RUN_NAME.fullmatch(name)), run.name)


def _folder_names(log: Log, root: Path) -> tuple[str, ...]:
    below_root = log.run.relative_to(root.parent).parts if log.run.is_relative_to(root) else ()
    return (*below_root, log.task, log.run.parent.name)


def _files(root: Path) -> Iterator[Path]:
    if root.is_file():
        yield root
        return
    seen: set[str] = set()
    for folder, children, names in os.walk(root, followlinks=True, onerror=_raise):
        if (real := os.path.realpath(folder)) in seen:
            children.clear()
            continue
        seen.add(real)
        children[:] = sorted(name for name in children if not name.startswith("."))
        yield from (path for name in sorted(names) if name[0] != "." and (path := Path(folder, name)).is_file())


def _raise(error: OSError) -> None:
    raise error


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    try:
        return zlib.decompressobj(wbits=31).decompress(head, _HEAD_BYTES)
    except zlib.error:
        return head  # not gzip
