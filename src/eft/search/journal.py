"""A search's record on disk. A reply is saved as it arrives, and its transition when its turn comes.

A journal can be far larger than the memory, so it is only ever read a line at a time.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path

from eft.errors import UserError, first_line
from eft.llm.token_cap import prompt_bound
from eft.records import Reply, Transition
from eft.runs import append_line, drop_torn_line, last_whole_line, whole_lines

TRANSITIONS = "transitions.jsonl"
_BUFFER_BYTES = 1 << 16


def search_folder(out: Path, task: str, seed: int) -> Path:
    return out / task / f"seed-{seed}"


def begun_searches(out: Path) -> list[tuple[str, int]]:
    """The task and seed of every search that has a folder in `out`."""
    names = [(folder.parent.name, folder.name.removeprefix("seed-")) for folder in out.glob("*/seed-*/")]
    return sorted((task, int(seed)) for task, seed in names if seed.isdecimal())


def read_transitions(path: Path) -> Iterator[Transition]:
    """The attempts in a journal, which another command may be writing."""
    for number, line in enumerate(whole_lines(path), 1):
        yield _parse(line, f"{path}, line {number}")


def read_attempt(path: Path, number: int) -> Transition | None:
    """One attempt, counted from 1. None if the journal has fewer."""
    line = next(islice(whole_lines(path), number - 1, None), None)
    return _parse(line, f"{path}, line {number}") if line else None


def read_at(path: Path, offset: int) -> Transition:
    """The attempt whose line starts at this byte."""
    with path.open("rb", buffering=_BUFFER_BYTES) as file:
        file.seek(offset)
        return _parse(file.readline(), f"{path}, at byte {offset},")


def count_attempts(path: Path) -> int:
    """How many attempts a journal holds. Only its end is read."""
    line = last_whole_line(path)
    return (_parse(line, f"the last line of {path}").iteration or 0) if line else 0


def size_of(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _parse(line: bytes, place: str) -> Transition:
    with _blaming(place):
        return Transition.from_dict(json.loads(line))


@contextmanager
def _blaming(place: str) -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(f"{place} is damaged: {first_line(error)}") from None


class Journal:
    """The replies and transitions of one task and seed, for the command that holds the folder's lock."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / TRANSITIONS
        self._pending = folder / "pending.jsonl"
        drop_torn_line(self.path)
        drop_torn_line(self._pending)
        self.replayed = count_attempts(self.path)  # the attempts that earlier commands filed
        self.in_format_1 = 0  # of those replayed so far; they come first
        self._offset = 0  # of the next line to replay
        # The replies that arrived but were not filed, each with the bound on its prompt's tokens.
        self._unfiled: dict[int, tuple[Reply, int]] = {}
        with _blaming(str(self._pending)):
            for row in map(json.loads, whole_lines(self._pending)):
                if row["attempt"] > self.replayed:
                    self._unfiled[row["attempt"]] = (Reply(**row["reply"]), row["prompt_bound"])

    def replay(self, iteration: int) -> Transition:
        """The next of the attempts that earlier commands filed, which must be this one."""
        with self.path.open("rb") as file:  # hundreds of searches replay at once, so none keeps its file open
            file.seek(self._offset)
            line = file.readline()
        self._offset += len(line)
        with _blaming(f"{self.path}, line {iteration}"):
            row = json.loads(line)
            transition = Transition.from_dict(row)
            if transition.iteration != iteration:
                raise ValueError(f"it holds attempt {transition.iteration}")
        if row["eft_transition"] == 1:
            self.in_format_1 = iteration
        return transition

    def paid(self) -> Iterator[tuple[Reply, int]]:
        """The replies that earlier commands received, each with the bound on its prompt's tokens."""
        for transition in read_transitions(self.path):
            yield transition.reply, prompt_bound(transition)
        yield from self._unfiled.values()

    def take_reply(self, iteration: int) -> Reply | None:
        """The reply that an earlier command received for this attempt, if any."""
        return self._unfiled.pop(iteration)[0] if iteration in self._unfiled else None

    def save_reply(self, iteration: int, reply: Reply, bound: int) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        append_line(self._pending, json.dumps({"attempt": iteration, "reply": vars(reply), "prompt_bound": bound}))

    def save(self, transition: Transition) -> None:
        append_line(self.path, transition.to_json())

    def close(self) -> None:
        if not self._unfiled:  # else they are for attempts beyond this command's, and a longer search will use them
            self._pending.unlink(missing_ok=True)

    def discard(self) -> None:
        """Remove the journal, and its task's and seed's folders if nothing else is in them."""
        self.path.unlink(missing_ok=True)
        with suppress(OSError):
            self.path.parent.rmdir()
            self.path.parent.parent.rmdir()
