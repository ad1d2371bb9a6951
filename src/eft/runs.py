"""Output folders: one config each, one writer at a time, and nothing half-written passing for whole."""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from eft.errors import UserError

FORMAT = 1
MANIFEST = "run.json"
LOCK, _STAGING = ".lock", ".staging"
_PACKAGES = ("eft", "torch", "transformers", "trl", "accelerate", "deepspeed", "datasets", "openevolve")


@dataclass
class Run:
    folder: Path
    manifest: dict[str, Any]
    previous: dict[str, Any] | None

    @property
    def finished(self) -> bool:
        return self.previous is not None and bool(self.previous["finished"])

    def start(self) -> None:
        """Tie the folder to this config. Until then, a failed command leaves it free for another."""
        write_json(self.folder / MANIFEST, {**self.manifest, "finished": False})

    def abandon_if_empty(self) -> None:
        """Free the folder again, if a failure left no work in it."""
        if _visible(self.folder) == {MANIFEST}:
            (self.folder / MANIFEST).unlink()

    def finish(self) -> None:
        write_json(self.folder / MANIFEST, {**self.manifest, "finished": True})

    @contextmanager
    def publishing(self) -> Iterator[Path]:
        """A folder to build the output in. Its entries replace the old ones only if the block ends well."""
        staging = self.folder / _STAGING
        shutil.rmtree(staging, ignore_errors=True)
        (staging / "new").mkdir(parents=True)
        try:
            yield staging / "new"
            self.start()
            for entry in sorted((staging / "new").iterdir()):
                if (self.folder / entry.name).is_dir():
                    (self.folder / entry.name).rename(staging / f"old-{entry.name}")
                entry.replace(self.folder / entry.name)
            self.finish()
        finally:
            shutil.rmtree(staging, ignore_errors=True)


@contextmanager
def open_run(
    folder: Path, stage: str, config: Mapping[str, Any], inputs: Mapping[str, Any] | None = None
) -> Iterator[Run]:
    """Lock `folder` for `stage`. Refuse it if it was used with another `config` or other `inputs`.

    `config` holds only the settings that can change the result.
    """
    folder.mkdir(parents=True, exist_ok=True)
    manifest = {"format": FORMAT, "stage": stage, "config": config, "inputs": inputs or {}}
    manifest["packages"] = {name: version(name) for name in _PACKAGES}
    lock = FileLock(folder / LOCK, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise UserError(f"another command is writing to {folder}; wait for it or choose another out=") from None
    try:
        previous = read_manifest(folder)
        if previous is not None:
            _refuse_differences(folder, previous, json.loads(json.dumps(manifest)), inputs is not None)
        elif _visible(folder):
            raise UserError(f"{folder} holds files that eft did not write; choose an empty or new out=")
        yield Run(folder, manifest, previous)
    finally:
        lock.release()


def _visible(folder: Path) -> set[str]:
    return {entry.name for entry in folder.iterdir() if not entry.name.startswith(".")}


def read_manifest(folder: Path) -> dict[str, Any] | None:
    if not (folder / MANIFEST).is_file():
        return None
    manifest: dict[str, Any] = read_json(folder / MANIFEST)
    if not isinstance(manifest, dict) or not {"format", "stage", "finished"} <= manifest.keys():
        raise UserError(f"{folder / MANIFEST} was not written by eft; choose another folder")
    if manifest["format"] > FORMAT:
        raise UserError(f"{folder} has format {manifest['format']}, which needs a newer eft")
    return manifest


def _refuse_differences(folder: Path, old: dict[str, Any], new: dict[str, Any], inputs: bool) -> None:
    if old["stage"] != new["stage"]:
        raise UserError(f"{folder} holds the output of `eft {old['stage']}`; choose another out=")
    for section in ("config", "inputs") if inputs else ("config",):
        before, now = dict(_flat(old[section])), dict(_flat(new[section]))
        changes = [
            f"{key} was {before.get(key)}, now {now.get(key)}"
            for key in sorted(before.keys() | now.keys())
            if before.get(key) != now.get(key)
        ]
        if changes:
            raise UserError(
                f"{folder} was made with different {'settings' if section == 'config' else 'inputs'} "
                f"({'; '.join(changes[:5])}); choose another out= or delete the folder"
            )


def _flat(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is damaged: {error}") from None


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2) + "\n")


def write_text(path: Path, text: str) -> None:
    """Replace the file in one step, so that a reader or a crash sees the old text or the new."""
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    partial.write_text(text, encoding="utf-8")
    partial.replace(path)


def append_line(path: Path, line: str) -> None:
    with path.open("a", encoding="utf-8") as file:
        file.write(line + "\n")


def recover_lines(path: Path) -> list[Any]:
    """The JSON lines that `append_line` finished. A last line cut off by a kill is removed from the file."""
    if not path.exists():
        return []
    *lines, torn = path.read_bytes().split(b"\n")
    if torn:
        os.truncate(path, path.stat().st_size - len(torn))
    rows = []
    for number, line in enumerate(lines, 1):
        try:
            rows.append(json.loads(line))
        except ValueError as error:
            raise UserError(f"{path}, line {number} is damaged: {error}") from None
    return rows


def keep_lines(path: Path, count: int) -> None:
    """Cut the file off after its first lines."""
    if path.exists():
        with path.open("rb") as file:
            os.truncate(path, sum(map(len, islice(file, count))))
