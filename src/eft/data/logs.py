"""What the log formats share: a run's files, and careful JSON reading."""

import gzip
import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from eft.config import Objective
from eft.errors import UserError, first_line, first_problem
from eft.records import Reply, Transition

MAX_RECORD_BYTES = 16 << 20
MAX_DOCUMENT_BYTES = 512 << 20  # a trace in one JSON document has to be parsed whole
_GZIP = b"\x1f\x8b"


@dataclass
class Log:
    """The files of one format that belong to one run."""

    format: str
    run: Path
    files: list[Path]
    task: str  # from the folder's name, for formats that do not name it
    warnings: list[str] = field(default_factory=list)
    # The format sets the rest as it reads.
    advice_on_prompts: str | None = None  # how to have them saved, if a child has none
    ids_are_unique: bool = False  # whether an id names the same transition in any run and any file
    objective: Objective = field(default_factory=Objective)  # where the log names its own

    def id_scope(self, transition: Transition) -> str:
        """Where a transition's id is unique: in its run, or "" for anywhere."""
        return "" if self.ids_are_unique else transition.run

    unread: set[str] = field(default_factory=set)  # the ids of programs that were saved with no prompt and no reply


class Row(BaseModel):
    model_config = ConfigDict(extra="ignore", coerce_numbers_to_str=True)


class LoggedReply(Row):
    """A reply that was logged as the server sent it."""

    content: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    finish_reason: str | None = None


def as_reply(logged: str | LoggedReply) -> Reply:
    if isinstance(logged, str):
        return Reply(logged)
    return Reply(logged.content or "", logged.reasoning or logged.reasoning_content or "", logged.finish_reason)


@contextmanager
def blaming(place: object) -> Iterator[None]:
    """Report a malformed record as damage at `place`."""
    try:
        yield
    except ValidationError as error:
        raise UserError(f"{place}: {first_problem(error)}") from None
    except json.JSONDecodeError as error:
        line = f", line {error.lineno}" if isinstance(place, Path) else ""
        raise UserError(f"{place}{line}: not valid JSON ({error.msg})") from None
    except (ValueError, TypeError, KeyError, RecursionError, zlib.error, gzip.BadGzipFile) as error:
        raise UserError(f"{place}: damaged ({first_line(error)})") from None


def is_json_object(head: bytes) -> bool:
    """Whether a file's first bytes open a JSON object."""
    return head.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{")


def open_log(path: Path) -> Any:
    with path.open("rb") as file:
        compressed = file.read(2) == _GZIP
    return gzip.open(path) if compressed else path.open("rb")


def json_document(path: Path, limit: int) -> Any:
    with open_log(path) as file, blaming(path):
        text = b"" if path.stat().st_size > limit else file.read(limit + 1)
        if max(len(text), path.stat().st_size) > limit:
            raise UserError(f"{path} is larger than the limit of {limit >> 20} MB for one JSON document")
        return json.loads(text)


def json_lines(path: Path, log: Log) -> Iterator[tuple[str, Any]]:
    """Each line's place and value. A last line that a kill cut off is reported and skipped."""
    number = 0
    with open_log(path) as file, blaming(path):
        try:
            while line := file.readline(MAX_RECORD_BYTES + 1):
                number += 1
                place = f"{path}, line {number}"
                if len(line) > MAX_RECORD_BYTES:
                    raise UserError(f"{place} is larger than the limit of {MAX_RECORD_BYTES >> 20} MB per record")
                if line.removeprefix(b"\xef\xbb\xbf").strip():
                    yield place, _json_line(line, place, file)
        except EOFError:
            log.warnings.append(f"{path} is cut off at line {max(number, 1)}; the lines before it were used")


def _json_line(line: bytes, place: str, rest: Any) -> Any:
    with blaming(place):
        try:
            return json.loads(line)
        except ValueError as error:
            unfinished = not line.endswith(b"\n") or (line.startswith(b"{") and not line.rstrip().endswith(b"}"))
            if unfinished and getattr(error, "msg", "") != "Extra data" and not rest.read(MAX_RECORD_BYTES).strip():
                raise EOFError from None
            raise
