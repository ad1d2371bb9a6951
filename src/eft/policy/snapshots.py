"""A policy's files, as they were when it was submitted."""

from pathlib import Path

import xxhash

from eft.errors import UserError
from eft.identity import digest
from eft.tasks.gym.arena import Files
from eft.tasks.gym.player import POLICY

MAX_BYTES = 32 << 20
MAX_FILES = 1000


def read_policy(path: Path) -> Files:
    """One file, or a folder without its caches, dot files and links."""
    if not path.is_dir():
        paths = {POLICY: path}
    else:
        paths = {}
        for each in path.rglob("*"):
            parts = each.relative_to(path).parts
            if each.is_file() and not (
                each.is_symlink() or any(part.startswith((".", "__pycache__")) for part in parts)
            ):
                paths["/".join(parts)] = each
            if len(paths) > MAX_FILES:
                raise UserError(f"{path} has more than {MAX_FILES} files, the limit for a policy")
    if sum(each.stat().st_size for each in paths.values()) > MAX_BYTES:
        raise UserError(f"{path} is larger than {MAX_BYTES >> 20} MB, the limit for a policy")
    return {name: each.read_bytes() for name, each in sorted(paths.items())}


def snapshot_id(files: Files) -> str:
    return digest({name: xxhash.xxh3_128_hexdigest(content) for name, content in files.items()})[:16]
