"""Other people's data that a task needs. We load it from the user's folder or the cache, and never ship it."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from eft.config import Settings
from eft.errors import UserError
from eft.identity import digest
from eft.machine import cache_dir
from eft.models import hub
from eft.runs import write_text
from eft.tasks.downloads import HubFiles, cached_folder, download_parts, missing_parts, pinned
from eft.tasks.installed import galapagos_folder

Folders = Mapping[str, Path | None]  # the user's task_data
Params = Mapping[str, Any]


class OutsideData(Settings):
    """Where a family's data comes from, and which of its files a task needs."""

    key: str  # under task_data, and in downloads.yaml if it has a pinned source
    about: str
    patterns: list[str]  # each must match, at any depth; {name} takes the task's parameters
    nearby: tuple[str, ...] = ()  # patterns of what else a judge reads if it is there, from the first file's folder
    hub: str | None = None  # a data set that is downloaded on first use
    packaged: str | None = None  # a task folder of open-galapagos that has the data

    def lacks(self, folders: Folders, params: Params) -> str | None:
        """What is missing for a task to run, found without downloading. Data that `hub` has is not missing."""
        if folder := self._local_folder(folders, params):
            return _first_missing(self._find(folder, params), folder)
        if self.hub:
            return None
        downloading = "run `eft tasks download=true` with these tasks, or " if self._is_pinned else ""
        return f"{self.about}: {downloading}set task_data.{self.key}=FOLDER"

    def to_download(self, folders: Folders, params: Params) -> bool:
        """Whether the data is not on this machine yet, and `download` would get it."""
        return self._is_pinned and self._local_folder(folders, params) is None

    def files(self, folders: Folders, params: Params) -> list[Path]:
        folder = self._local_folder(folders, params) or self._download_on_first_use(params)
        found = self._find(folder, params)
        if lack := _first_missing(found, folder):
            raise UserError(lack)
        return [path for paths in found.values() for path in paths]

    def found_near(self, files: Sequence[Path]) -> list[Path]:
        found = (path for first in files[:1] for pattern in self.nearby for path in first.parent.glob(pattern))
        return sorted(Path(os.path.normpath(path)) for path in found)

    @property
    def _is_pinned(self) -> bool:
        source = pinned().get(self.key)
        return source is not None and (self.hub is None or (isinstance(source, HubFiles) and source.hub == self.hub))

    def _local_folder(self, folders: Folders, params: Params) -> Path | None:
        if own := folders.get(self.key):
            return own
        if self.packaged:
            return galapagos_folder() / self.packaged
        if self._is_pinned and not missing_parts(self.key, params):
            return cached_folder(self.key)
        return None

    def _download_on_first_use(self, params: Params) -> Path:
        if not self.hub:
            raise UserError(self.lacks({}, params))
        try:
            if not self._is_pinned:
                return hub.download(self.hub, "dataset", [f"*{pattern}" for pattern in self.patterns])
            download_parts(self.key, missing_parts(self.key, params))
        except UserError as error:
            raise UserError(f"{self.about}: set task_data.{self.key}=FOLDER, since {error}") from None
        return cached_folder(self.key)

    def _find(self, folder: Path, params: Params) -> dict[str, list[Path]]:
        """The files that match each pattern.

        Searching a whole checkout for each of hundreds of tasks takes minutes, so first look where the source has them.
        """
        patterns = [pattern.format_map(params) for pattern in self.patterns]
        layout = Path(pinned()[self.key].under).parts if self._is_pinned else ()
        if layout:
            for depth in range(len(layout) + 1):
                place = folder.joinpath(*layout[depth:])
                found = {pattern: sorted(place.glob(pattern)) for pattern in patterns}
                if all(found.values()) or (depth < len(layout) and place.is_dir()):
                    return found
        return {pattern: sorted(folder.rglob(pattern)) for pattern in patterns}


def _first_missing(found: Mapping[str, list[Path]], folder: Path) -> str | None:
    return next((f"{pattern} under {folder}" for pattern, paths in found.items() if not paths), None)


SYMBOLIC_REGRESSION = OutsideData(key="llm_srbench", about="LLM-SRBench's samples", patterns=["lsr_bench_data.hdf5"])


def download(needs: Iterable[tuple[OutsideData, Params]], folders: Folders) -> None:
    """Get what these tasks lack. A source that fails does not keep the others from being tried."""
    wanted: dict[str, list[str]] = {}
    for data, params in needs:
        if data.to_download(folders, params):
            wanted.setdefault(data.key, []).extend(missing_parts(data.key, params))
    failures = []
    for key, parts in wanted.items():
        try:
            download_parts(key, parts)
        except UserError as error:
            failures.append(str(error))
    if failures:
        raise UserError(f"{'; '.join(failures)}. Run it again to get the rest, or set task_data.KEY=FOLDER to a copy")


def as_hub_cache(data: OutsideData, folders: Folders) -> Path:
    """A folder for $HF_HUB_CACHE in which the hub's client finds this data offline. Its files are links."""
    source = pinned()[data.key]
    assert isinstance(source, HubFiles)
    files = data.files(folders, {})
    view = cache_dir("hub-views") / digest(source.revision, list(map(str, files)))
    repository = view / f"datasets--{source.hub.replace('/', '--')}"
    snapshot = repository / "snapshots" / source.revision
    if not (repository / "refs/main").exists():
        snapshot.mkdir(parents=True, exist_ok=True)
        (repository / "refs").mkdir(exist_ok=True)
        for path in files:
            with suppress(FileExistsError):  # another command is doing the same
                (snapshot / path.name).symlink_to(path.absolute())
        write_text(repository / "refs/main", source.revision)
    return view
