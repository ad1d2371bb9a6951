"""What a command's searches have found so far, kept on disk for others to read while it runs.

The journals are the record. These files only spare a reader, or a resumed command, from going through them.
"""

import time
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from eft.errors import UserError
from eft.runs import read_manifest, write_text
from eft.search.journal import TRANSITIONS, begun_searches, search_folder, size_of
from eft.search.results import SEARCHING_STAGES, ResultsFile, SearchResult
from eft.search.tally import Tally

OUTLINE = ".outline.json"  # results.json without the results, written when the searches start
STATE = ".state.json"  # beside each journal


@dataclass(frozen=True)
class SearchState:
    """One search as it last stood."""

    result: SearchResult
    concluded: bool = False  # it has ended, and its best has been measured afresh
    journal_bytes: int = 0
    charged_tokens: int = 0  # what it has used of token_cap
    attempts_per_second: float | None = None  # under the latest command that worked on it
    saved_at: float | None = None  # seconds since the epoch


_STATE = TypeAdapter(SearchState)


def save_state(folder: Path, tally: Tally, concluded: bool = False) -> SearchState:
    journal_bytes = size_of(folder / TRANSITIONS)
    state = SearchState(tally.result(), concluded, journal_bytes, tally.charged_tokens, tally.rate, time.time())
    write_text(folder / STATE, _STATE.dump_json(state).decode())
    return state


def save_progress(folder: Path, tally: Tally) -> None:
    """Bring a search's state and its best program up to date."""
    tally.write_best(folder)
    save_state(folder, tally)


def read_state(folder: Path) -> SearchState | None:
    """None if the search has no state that fits its journal. Replaying the journal gives it a new one."""
    try:
        state = _STATE.validate_json((folder / STATE).read_bytes())
    except (FileNotFoundError, ValidationError):
        return None
    journal_bytes = size_of(folder / TRANSITIONS)
    if journal_bytes < state.journal_bytes:
        return None
    return state if journal_bytes == state.journal_bytes else replace(state, concluded=False)


def read_states(out: Path) -> list[SearchState]:
    states = (read_state(search_folder(out, task, seed)) for task, seed in begun_searches(out))
    return [state for state in states if state]


def read_outline(out: Path) -> ResultsFile:
    if not (out / OUTLINE).exists():
        raise UserError(f"{out} is unfinished, and an earlier eft began it; run its command again to follow it")
    return ResultsFile.read(out, OUTLINE)


def read_results(out: Path) -> ResultsFile:
    """The results of a finished run, or else those so far. It takes no lock and reads no journal.

    In an unfinished run a noisy best has not been measured afresh, and the terms lack the sampling.
    """
    manifest = read_manifest(out) or {}
    if manifest.get("stage") not in SEARCHING_STAGES:
        raise UserError(f"{out} is not the output of a search")
    if manifest["finished"]:
        return ResultsFile.read(out)
    outline = read_outline(out)
    results = [state.result for state in read_states(out)]
    if not results:
        raise UserError(f"no attempt in {out} has ended yet")
    begun = {result.task for result in results}
    return replace(
        outline, tasks={name: task for name, task in outline.tasks.items() if name in begun}, results=results
    )
