"""Which files of a task's folder can change its scores, and so belong in its version."""

import os
from collections.abc import Iterator
from pathlib import Path

from eft.runs import LOCK, MANIFEST

_BY_PRODUCTS = (".*", "__pycache__", "openevolve_output", "config*.y*ml", "README*", "*.log")


def scoring_files(folder: Path) -> Iterator[Path]:
    """Every file but configs, the README, logs, caches, and the output of searches that ran in the folder."""
    for parent, children, names in os.walk(folder):
        children[:] = [name for name in children if not _is_by_product(Path(parent, name))]
        paths = (Path(parent, name) for name in names)
        yield from (path for path in paths if path.is_file() and not _is_by_product(path))


def files_to_send(folder: Path) -> list[Path]:
    """What a cluster's node needs of a judge's or an evaluator's folder: those files, and the folders it links to."""
    links = (path for path in folder.iterdir() if path.is_symlink() and path.is_dir() and not _is_by_product(path))
    return sorted([*scoring_files(folder), *links])


def _is_by_product(path: Path) -> bool:
    return any(map(path.match, _BY_PRODUCTS)) or any((path / name).exists() for name in (MANIFEST, LOCK, "checkpoints"))
