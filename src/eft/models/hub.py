"""Names that may be a local path or an id on the Hugging Face hub."""

import re
from pathlib import Path
from typing import Literal

from eft.errors import UserError, first_line

_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def is_hub_id(name: str) -> bool:
    """Whether `name` has the form owner/name, and no local folder is called `owner`."""
    return bool(_ID.fullmatch(name)) and not Path(name).parent.exists()


def download(repo: str, kind: Literal["model", "dataset"], patterns: list[str], skip: str | None = None) -> Path:
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(repo, repo_type=kind, allow_patterns=patterns, ignore_patterns=skip))
    except Exception as error:  # the hub's client raises its own errors, httpx's and OSError
        raise UserError(
            f"{repo} is not a local path, nor a {kind} that the Hugging Face hub would give ({first_line(error)})"
        ) from None
