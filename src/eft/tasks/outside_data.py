"""Other people's data that a task needs. We load it from the user's folder or the hub, and never ship it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from eft.config import Settings
from eft.errors import UserError
from eft.models.hub import download


class OutsideData(Settings):
    """Where a family's data comes from, and which of its files a task needs."""

    key: str  # under task_data
    about: str
    patterns: list[str]  # each must match, at any depth; {name} takes the task's parameters
    hub: str | None = None

    def lacks(self, folders: Mapping[str, Path | None], params: Mapping[str, Any]) -> str | None:
        """What is missing for a task to run, found without downloading. Data that the hub has is not missing."""
        folder = folders.get(self.key)
        if folder is None:
            return None if self.hub else f"{self.about}: set task_data.{self.key}=FOLDER"
        missing = [pattern for pattern, found in self._find(folder, params).items() if not found]
        return f"{missing[0]} under {folder}" if missing else None

    def files(self, folders: Mapping[str, Path | None], params: Mapping[str, Any]) -> list[Path]:
        folder = folders.get(self.key)
        if folder is None and self.hub:
            try:
                folder = download(self.hub, "dataset", [f"*{pattern}" for pattern in self.patterns])
            except UserError as error:
                raise UserError(f"{self.about}: set task_data.{self.key}=FOLDER, since {error}") from None
        if lack := self.lacks({self.key: folder}, params):
            raise UserError(lack)
        assert folder is not None
        return [path for found in self._find(folder, params).values() for path in found]

    def _find(self, folder: Path, params: Mapping[str, Any]) -> dict[str, list[Path]]:
        patterns = (pattern.format_map(params) for pattern in self.patterns)
        return {pattern: sorted(folder.rglob(pattern)) for pattern in patterns}
