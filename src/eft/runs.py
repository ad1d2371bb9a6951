"""Output folders: one config each, one writer at a time, and nothing half-written passing for whole."""

import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from itertools import islice, takewhile
from pathlib import Path
from typing import Any, BinaryIO

from filelock import FileLock, Timeout

from eft.errors import UserError
from eft.identity import Identity
from eft.migration import predates_start, recorded_settings

FORMAT = 2
MANIFEST = "run.json"
LOCK = ".lock"
_STAGING = ".eft-staging"
_BLOCK = 1 << 16  # bytes
_PACKAGES = ("eft", "torch", "transformers", "trl", "accelerate", "deepspeed", "datasets", "openevolve")


@dataclass
class Run:
    """An output folder that this command holds the lock of."""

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
    def publishing(self, outdated: Iterable[str] = ()) -> Iterator[Path]:
        """A folder to build the output in. Its files move into place only if the block ends well.

        `outdated` has patterns for an earlier output's files, which are then removed. No other file is touched.
        If the block leaves no files, the earlier output stays as it is.
        """
        staging = self.folder / _STAGING
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir()
        try:
            yield staging
            if not any(staging.iterdir()):
                return
            self.start()
            for pattern in outdated:
                for old in list(self.folder.glob(pattern)):
                    old.unlink()
            for new in sorted(path for path in staging.rglob("*") if path.is_file()):
                target = self.folder / new.relative_to(staging)
                target.parent.mkdir(parents=True, exist_ok=True)
                new.replace(target)
            self.finish()
        finally:
            shutil.rmtree(staging, ignore_errors=True)


@dataclass(frozen=True)
class Upcoming:
    """The folders that earlier steps of a pipeline have yet to write, while a later step is being checked."""

    folders: tuple[Path, ...] = ()

    def includes(self, *paths: str | Path | None) -> bool:
        places = [Path(path).expanduser().absolute() for path in paths if path]
        return any(place.is_relative_to(folder) for place in places for folder in self.folders)


NOTHING_UPCOMING = Upcoming()


@contextmanager
def open_run(folder: Path, identity: Identity) -> Iterator[Run]:
    """Lock `folder`. Refuse it if it holds anything but this work, finished or not."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / LOCK, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise UserError(f"another command is writing to {folder}; wait for it or choose another out=") from None
    try:
        previous = _own_manifest(folder, identity)
        manifest = {"format": FORMAT, "stage": identity.stage, "config": identity.settings, "inputs": identity.inputs}
        if previous and ((previous["format"] == 1 and identity.inputs_in_format_1) or predates_start(previous)):
            manifest = identity.with_our_extent(previous)  # work that began under earlier rules goes on under them
        packages = {name: version(name) for name in _PACKAGES}
        yield Run(folder, manifest | {"packages": packages}, previous)
    finally:
        lock.release()


def is_finished(folder: Path, identity: Identity) -> bool:
    """Whether `folder` holds all of this work. One that holds other work is refused, as `open_run` would."""
    manifest = _own_manifest(folder, identity)
    return manifest is not None and bool(manifest["finished"])


def _own_manifest(folder: Path, identity: Identity) -> dict[str, Any] | None:
    """The folder's manifest, or None if the folder is free. A run that is to grow counts as unfinished."""
    manifest = read_manifest(folder)
    if manifest is None:
        if folder.exists() and _visible(folder):
            raise UserError(f"{folder} holds files that eft did not write; choose an empty or new out=")
        return None
    if manifest["stage"] != identity.stage:
        raise UserError(f"{folder} holds the output of `eft {manifest['stage']}`; choose another out=")
    if changes := identity.changed_settings(recorded_settings(manifest)):
        raise _made_otherwise(folder, "settings", changes)
    if changes := identity.changed_inputs(manifest["inputs"], in_format_1=manifest["format"] == 1):
        raise _made_otherwise(folder, "inputs", changes)
    return manifest | {"finished": False} if identity.has_another_extent(manifest) else manifest


def _made_otherwise(folder: Path, what: str, changes: list[str]) -> UserError:
    return UserError(
        f"{folder} was made with different {what} ({'; '.join(changes[:5])}); choose another out= or delete the folder"
    )


def began_in_format_1(folder: Path) -> bool:
    return (read_manifest(folder) or {}).get("format") == 1


def began_before_start(folder: Path) -> bool:
    """Whether the search in `folder` belongs to work that is older than the `start` setting.

    So does a new step of a pipeline or sweep that has such a search, since its report must compare like with like.
    """
    folders = [folder]
    for parent in enclosing_experiments(folder):
        folders += [path.parent for depth in ("*", "*/*", "*/*/*") for path in parent.glob(f"{depth}/{MANIFEST}")]
    return any(manifest and predates_start(manifest) for manifest in map(_manifest_or_nothing, folders))


def enclosing_experiments(folder: Path) -> list[Path]:
    """The folders of the pipelines and sweeps that `folder` is a step of."""
    return [parent for parent in folder.parents if _manifest_or_nothing(parent).get("stage") in ("pipeline", "sweep")]


def _manifest_or_nothing(folder: Path) -> dict[str, Any]:
    """Empty where there is none, or where run.json is somebody else's."""
    try:
        return read_manifest(folder) or {}
    except (UserError, OSError):
        return {}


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
    drop_torn_line(path)
    rows = []
    for number, line in enumerate(whole_lines(path), 1):
        try:
            rows.append(json.loads(line))
        except ValueError as error:
            raise UserError(f"{path}, line {number} is damaged: {error}") from None
    return rows


def whole_lines(path: Path) -> Iterator[bytes]:
    """The lines that `append_line` has finished, one at a time. The file may be missing, or still being written."""
    if path.exists():
        with path.open("rb", buffering=_BLOCK) as file:
            yield from takewhile(lambda line: line.endswith(b"\n"), file)


def last_whole_line(path: Path) -> bytes | None:
    """The last of `whole_lines`, without reading the others."""
    if not path.exists():
        return None
    with path.open("rb") as file:
        end = _start_of_line(file, path.stat().st_size)
        if not end:
            return None
        file.seek(_start_of_line(file, end - 1))
        return file.readline()


def drop_torn_line(path: Path) -> None:
    """Remove a last line that a kill cut off."""
    if path.exists():
        size = path.stat().st_size
        with path.open("rb") as file:
            end = _start_of_line(file, size)
        if end < size:
            os.truncate(path, end)


def _start_of_line(file: BinaryIO, offset: int) -> int:
    """The offset just after the last newline before `offset`, or 0 if there is none."""
    while offset > 0:
        start = max(offset - _BLOCK, 0)
        file.seek(start)
        newline = file.read(offset - start).rfind(b"\n")
        if newline >= 0:
            return start + newline + 1
        offset = start
    return 0


def keep_lines(path: Path, count: int) -> None:
    """Cut the file off after its first lines."""
    if path.exists():
        with path.open("rb") as file:
            os.truncate(path, sum(map(len, islice(file, count))))
