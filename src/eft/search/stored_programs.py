"""Programs whose text lies on disk. A population keeps up to a thousand, and a collection has hundreds of those."""

import os
import tempfile
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

from openevolve.database import Program

_TEXT_FIELDS = ("code", "artifacts_json")  # the second is the evaluation's feedback
_SHORT = 200  # characters; such a text takes no more memory than a note of its place
_RECENT = 16  # texts that are kept in memory, since OpenEvolve reads a new program's code dozens of times


class ProgramStore:
    """One file for all of a command's searches. It has no name, so it goes when the command does."""

    def __init__(self, folder: Path) -> None:
        # Not in /tmp, which may itself be in memory.
        self._file = tempfile.TemporaryFile(dir=folder, prefix=".")  # noqa: SIM115
        self.read = lru_cache(_RECENT)(self._read)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def keep(self, program: Program) -> Program:
        """A copy of the program that reads its text from here."""
        texts = {name: self._write(getattr(program, name)) for name in _TEXT_FIELDS}
        metadata = {key: self._write(value) for key, value in program.metadata.items()}  # a summary of the changes
        return _StoredProgram(**vars(program) | texts | {"metadata": metadata})

    def _write(self, text: object) -> object:
        """The place of a long text. Anything else stays as it is."""
        if not isinstance(text, str) or len(text) <= _SHORT:
            return text
        offset = self._file.tell()
        size = self._file.write(text.encode(errors="surrogatepass"))
        self._file.flush()
        return _Place(self, offset, size)

    def _read(self, offset: int, size: int) -> str:
        return os.pread(self._file.fileno(), size, offset).decode(errors="surrogatepass")


def sharing_code(copy: Program, original: Program) -> Program:
    """`copy`, with its code kept wherever the original's is."""
    return _StoredProgram(**vars(copy) | {"code": vars(original)["code"]})


class _Place:
    """Where a text is. It is no dataclass, since OpenEvolve copies those field by field."""

    __slots__ = ("offset", "size", "store")

    def __init__(self, store: ProgramStore, offset: int, size: int) -> None:
        self.store = store
        self.offset = offset
        self.size = size

    def __deepcopy__(self, _: object) -> Self:
        return self

    def __str__(self) -> str:
        return self.store.read(self.offset, self.size)


def _resolve(value: object) -> object:
    return str(value) if isinstance(value, _Place) else value


def _text_field(name: str) -> Any:
    """An attribute that may be set to a text or to its place, and always reads as the text."""

    def read(program: Program) -> Any:
        return _resolve(vars(program)[name])

    def write(program: Program, value: object) -> None:
        vars(program)[name] = value

    return property(read, write)


class _StoredProgram(Program):  # type: ignore[misc]
    code = _text_field("code")
    artifacts_json = _text_field("artifacts_json")

    def to_dict(self) -> dict[str, Any]:
        """What prompts are built from."""
        values = super().to_dict()
        metadata = {key: _resolve(value) for key, value in values["metadata"].items()}
        return {**values, **{name: getattr(self, name) for name in _TEXT_FIELDS}, "metadata": metadata}
