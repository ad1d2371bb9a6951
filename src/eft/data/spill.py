"""Text that waits on disk between the passes, so that memory does not grow with it."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate, pairwise
from pathlib import Path
from typing import BinaryIO, NamedTuple

from eft.records import Turn


class Spilled(NamedTuple):
    """Where some texts lie, one after the other."""

    file: Path
    offset: int
    sizes: tuple[int, ...]  # in bytes

    def read(self) -> list[bytes]:
        descriptor = os.open(self.file, os.O_RDONLY)
        try:
            bounds = pairwise(accumulate(self.sizes, initial=self.offset))
            return [os.pread(descriptor, end - start, start) for start, end in bounds]
        finally:
            os.close(descriptor)


class Spill:
    """A temporary file that one worker appends to."""

    def __init__(self, path: Path, file: BinaryIO) -> None:
        self._path = path
        self._file = file

    def add(self, texts: Sequence[bytes], write: bool = True) -> Spilled:
        """With `write=False` only the sizes are of use."""
        spilled = Spilled(self._path, self._file.tell(), tuple(map(len, texts)))
        if write:
            self._file.writelines(texts)
        return spilled


@contextmanager
def open_spill(path: Path) -> Iterator[Spill]:
    with path.open("wb") as file:
        yield Spill(path, file)


def sample_texts(system: str, history: Iterable[Turn], user: str, reasoning: str, answer: str) -> list[bytes]:
    """A sample as it is spilled: the prompt's messages in order, then the reasoning and the answer."""
    earlier = [text for turn in history for text in (turn.user, turn.answer)]
    # A log can hold half of an emoji.
    return [text.encode(errors="replace") for text in (system, *earlier, user, reasoning, answer)]
