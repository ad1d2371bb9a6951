"""Reads the searches' journals, and keeps the little of each attempt that a report needs."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from eft.analysis.evaluations import StoredSearch
from eft.analysis.libraries import libraries_and_routines
from eft.data.parallel import run_all
from eft.errors import UserError
from eft.machine import usable_cores
from eft.records import Transition
from eft.search.failures import failure_reason
from eft.search.journal import TRANSITIONS, read_at
from eft.tasks.task import Evaluation

_BUFFER_BYTES = 1 << 20


@dataclass(frozen=True)
class AttemptSummary:
    number: int
    parent: int  # the attempt that gave the parent; 0 is the starting program
    outcome: str
    value: float | None
    reason: str | None  # why it is invalid
    evaluated: bool  # whether it gave a child other than its parent
    tokens: int  # of the reply
    libraries: Sequence[str]  # those that the child has and its parent lacks, as with the next
    routines: Sequence[str]
    offset: int  # of its line in the journal


Journals = Mapping[Path, Sequence[AttemptSummary]]  # by the folder of a search


def read_journals(searches: Iterable[StoredSearch]) -> Journals:
    """A search that is still going is read as far as its result had got."""
    lengths = {search.folder: search.attempts for search in searches}
    jobs = [(folder, attempts) for folder, attempts in lengths.items() if (folder / TRANSITIONS).is_file()]
    found = run_all("Reading the journals", _summarise, jobs, usable_cores())
    return dict.fromkeys(lengths, ()) | {folder: each for (folder, _), each in zip(jobs, found, strict=True)}


def whole(folder: Path, attempt: AttemptSummary) -> Transition:
    return read_at(folder / TRANSITIONS, attempt.offset)


def _summarise(folder: Path, attempts: int) -> list[AttemptSummary]:
    path = folder / TRANSITIONS
    summaries = []
    used: dict[int, tuple[set[str], set[str]]] = {}  # the libraries and routines of each attempt's child
    offset = 0
    with path.open("rb", buffering=_BUFFER_BYTES) as file:
        for number, line in enumerate(islice(file, attempts), 1):
            try:
                transition = Transition.from_dict(json.loads(_without_texts(line)))
                parent = int(transition.parent_id or 0)
            except (KeyError, TypeError, ValueError) as error:
                if not line.endswith(b"\n"):  # it is being written
                    break
                raise UserError(f"{path}, line {number} is damaged: {error!r}") from None
            if parent not in used:
                used[parent] = libraries_and_routines(transition.parent_code or "")
            used[number] = libraries_and_routines(transition.child_code or "")
            outcome = transition.outcome
            reason = failure_reason(transition) if outcome == "invalid" else None
            summary = AttemptSummary(
                number=number,
                parent=parent,
                outcome=outcome,
                value=None if reason else Evaluation.of_child(transition).value,
                reason=reason,
                evaluated=transition.child_code not in (None, transition.parent_code),
                tokens=transition.reply.completion_tokens or 0,
                libraries=sorted(used[number][0] - used[parent][0]),
                routines=sorted(used[number][1] - used[parent][1]),
                offset=offset,
            )
            summaries.append(summary)
            offset += len(line)
    return summaries


def _without_texts(line: bytes) -> bytes:
    """A journal's line without its prompt and its reply's text, which are most of it and slow to parse.

    They lie between two keys. JSON escapes every quote inside a string, so no text can pass for either key.
    """
    start = line.find(b', "system": ')
    end = line.find(b', "finish_reason": ')
    if not (line.startswith(b'{"eft_transition": ') and 0 < start < end):  # another program has rewritten it
        return line
    return line[:start] + b', "system": "", "user": "", "reply": {"content": ""' + line[end:]
