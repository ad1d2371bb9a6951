"""Where the recipe's own files and its cache are."""

import os
from pathlib import Path

PACKAGE = Path(__file__).resolve().parent

# A wheel carries the top-level folders inside the package; a checkout has them beside src/.
RECIPE = PACKAGE / "_recipe" if (PACKAGE / "_recipe").is_dir() else PACKAGE.parents[1]


def cache_dir(name: str) -> Path:
    """A folder for things that can be recomputed, under $EFT_CACHE or the user's cache."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "eft"
    folder = Path(os.environ.get("EFT_CACHE") or default) / name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def usable_cores() -> int:
    return len(os.sched_getaffinity(0))
