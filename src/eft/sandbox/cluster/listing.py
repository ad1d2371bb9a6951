"""Lists the files that a job reads, by content, and cuts those that a node lacks into pieces for the way."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from eft.errors import UserError
from eft.identity import digest, digest_file
from eft.machine import PACKAGE, cache_dir
from eft.sandbox.grants import may_hold_keys, own_installation

BATCH_BYTES = 16 << 20


class Piece(NamedTuple):
    """The next part of the file with this hash."""

    content: str
    data: bytes
    is_last: bool


@dataclass(frozen=True)
class Listing:
    """The files of a task's jobs, by their absolute paths on the command's machine."""

    files: Mapping[Path, str]  # each one's hash
    readable: Sequence[Path]  # the files and folders that its programs may read

    @cached_property
    def key(self) -> str:
        return digest({str(path): content for path, content in self.files.items()}, list(map(str, self.readable)))


def list_files(readable: Sequence[Path], for_judge: Sequence[Path], hidden: Iterable[Path] = ()) -> Listing:
    """List these paths and what is in them, but nothing that confinement would keep from a program here."""
    named = [*readable, *for_judge]
    targets = {path.resolve() for path in named}
    secret = {PACKAGE, cache_dir("").resolve(), *own_installation().hidden, *hidden}
    files: dict[Path, str] = {}
    for path in named:
        try:
            files |= {file: digest_file(file) for file in _walk(path, targets, secret, frozenset())}
        except OSError as error:
            raise UserError(f"cannot send {error.filename} to the cluster: {error.strerror}") from None
    return Listing(files, [path for path in readable if path.exists()])


def _walk(path: Path, targets: Set[Path], secret: Set[Path], above: Set[Path]) -> Iterator[Path]:
    """A link inside a folder is followed only to one of `targets`, since only those can be read through it."""
    if path.is_file():
        yield path
    elif path.is_dir() and (folder := path.resolve()) not in above:
        for child in sorted(path.iterdir()):
            target = child.resolve() if child.exists() else None
            if target is None or child.name == "__pycache__" or may_hold_keys(child) or target in secret:
                continue
            if child.is_symlink() and not _is_granted(target, targets, secret):
                continue
            yield from _walk(child, targets, secret, above | {folder})


def _is_granted(path: Path, targets: Set[Path], secret: Set[Path]) -> bool:
    nearest = next((place for place in (path, *path.parents) if place in targets or place in secret), None)
    return nearest in targets


def batches(listing: Listing, contents: Set[str]) -> Iterator[list[Piece]]:
    """The files with these hashes, each once, in batches of about `BATCH_BYTES`."""
    sources = {content: path for path, content in listing.files.items() if content in contents}
    batch: list[Piece] = []
    room = BATCH_BYTES
    for content, path in sources.items():
        if not path.is_file() or digest_file(path) != content:
            raise UserError(f"{path} has changed since the command began, and a node lacks it; run the command again")
        with path.open("rb") as file:
            is_last = False
            while not is_last:
                data = file.read(room)
                is_last = len(data) < room
                batch.append(Piece(content, data, is_last))
                room -= len(data)
                if not room:
                    yield batch
                    batch = []
                    room = BATCH_BYTES
    if batch:
        yield batch
