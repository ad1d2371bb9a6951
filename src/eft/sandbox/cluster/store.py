"""A node's copies of tasks' files. They are kept by content in eft's cache, which candidates cannot read."""

import errno
import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

from eft.errors import UserError
from eft.identity import digest_file, digest_files
from eft.sandbox.cluster.listing import Listing, Piece


class Store:
    """Other commands and nodes may share its folder, so a file or a tree appears there whole or not at all."""

    def __init__(self, folder: Path) -> None:
        folder.chmod(0o700)  # the data may be private
        self._contents = folder / "contents"
        self._trees = folder / "trees"
        self._contents.mkdir(exist_ok=True)
        self._trees.mkdir(exist_ok=True)
        self._arriving: dict[str, Path] = {}

    def lacks(self, listing: Listing) -> set[str]:
        """The hashes of the files that must be sent. Any half of one that came before is dropped."""
        while self._arriving:
            self._arriving.popitem()[1].unlink(missing_ok=True)
        if _is_in_place(listing):
            return set()
        return {content for content in listing.files.values() if not (self._contents / content).exists()}

    def add(self, pieces: Iterable[Piece]) -> None:
        for content, data, is_last in pieces:
            if content not in self._arriving:
                descriptor, name = tempfile.mkstemp(prefix=".", dir=self._contents)
                os.close(descriptor)
                self._arriving[content] = Path(name)
            with self._arriving[content].open("ab") as file:
                file.write(data)
            if is_last:
                self._keep(self._arriving.pop(content), content)

    def root(self, listing: Listing) -> Path | None:
        """A folder that stands for `/` and has the listing's files, or None if they are at their own paths here."""
        if _is_in_place(listing):
            return None
        tree = self._trees / listing.key
        if not tree.exists():
            with tempfile.TemporaryDirectory(prefix=".", dir=self._trees) as unfinished:
                self._build(listing, Path(unfinished, "tree"), tree)
        return tree

    def _keep(self, arrived: Path, content: str) -> None:
        if digest_files([arrived]) != content:
            arrived.unlink()
            raise UserError("a file changed while it was being sent")
        arrived.chmod(0o555)  # some are programs
        arrived.replace(self._contents / content)

    def _build(self, listing: Listing, unfinished: Path, tree: Path) -> None:
        for path, content in listing.files.items():
            copy = under(unfinished, path)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.hardlink_to(self._contents / content)
        for path in listing.readable:
            if path not in listing.files:
                under(unfinished, path).mkdir(parents=True, exist_ok=True)
        try:
            unfinished.rename(tree)
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):  # another has been quicker
                raise


def under(root: Path, path: Path) -> Path:
    return root / os.path.normpath(path).lstrip("/")


def _is_in_place(listing: Listing) -> bool:
    """Whether this machine has every file at the same path, as it does on a shared disk."""
    try:
        same_files = all(path.is_file() and digest_file(path) == content for path, content in listing.files.items())
        return same_files and all(path.exists() for path in listing.readable)
    except OSError:
        return False
