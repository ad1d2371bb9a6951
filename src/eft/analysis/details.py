"""What the page shows of one run on one task: its best program, how that came about, and how attempts failed."""

import base64
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from markupsafe import escape

from eft.analysis.attempts import Journals, whole
from eft.analysis.evaluations import ReportedRun, StoredSearch
from eft.analysis.family_tree import FamilyTree, family_tree
from eft.analysis.report_data import RunOnTask
from eft.records import Transition
from eft.search.failures import failure_text
from eft.search.viewer import transition_diff
from eft.tasks.gym.arena import CHOSEN_POLICY, FRAMES
from eft.terminal import printable

# The most bytes of the page that each kind of detail may take. With the tables and charts they stay under 10 MB.
_FOR_PROGRAMS_AND_FRAMES = 5_000_000
_FOR_EXAMPLES = 1_000_000
_FOR_EDITS = 1_500_000
_MARKUP_PER_LINE = 12  # bytes around a line of a diff

_EDIT_LINES = 200
_EXAMPLE_LINES = 25
_EXAMPLE_CHARACTERS = 700
_LINE_CHARACTERS = 300  # in a diff


@dataclass(frozen=True)
class ProgramFile:
    path: str  # of its copy in the report's folder
    content: bytes
    text: str | None  # None if it is not text, or too large for the page


@dataclass(frozen=True)
class Example:
    """An attempt that failed. It shows the edit, or where there was none, the end of the reply."""

    where: str
    error: str
    diff: list[str]
    reply: str


@dataclass(frozen=True)
class Failure:
    reason: str
    count: int
    example: Example | None  # None once the page is full


@dataclass(frozen=True)
class LineageStep:
    """One of the edits that led to a best program."""

    attempt: int
    value: float | None
    diff: list[str] | None  # None once the page is full


@dataclass(frozen=True)
class RunDetails:
    run: ReportedRun
    best: StoredSearch
    program: list[ProgramFile]
    frames: dict[int, str]  # data URLs, by step
    tree: FamilyTree | None
    lineage: list[LineageStep]
    failures: list[Failure]


class _Room:
    """What is left of some bytes of the page."""

    def __init__(self, size: int) -> None:
        self.left = size

    def takes(self, *texts: str) -> bool:
        """Use up room for the texts, if there is enough."""
        size = sum(len(printable(escape(text)).encode()) + _MARKUP_PER_LINE for text in texts)
        if size > self.left:
            return False
        self.left -= size
        return True


def all_details(
    runs: Sequence[ReportedRun], rows: Mapping[str, Mapping[str, RunOnTask]], journals: Journals
) -> dict[str, list[RunDetails]]:
    """By task. `rows` has each run's figures, by task and label."""
    parts = len(rows) * len(runs)
    best = {(task, place): run.best_search(task) for task in rows for place, run in enumerate(runs)}
    sources = {key: _program_files(search) for key, search in best.items()}
    # The smallest programs go first, so that a few huge ones crowd nothing else out.
    shared = _Room(_FOR_PROGRAMS_AND_FRAMES)
    programs = {}
    for task, place in sorted(sources, key=lambda key: sum(map(len, sources[key].values()))):
        name = re.sub(r"[^\w.-]+", "-", runs[place].label)[:50]
        folder = f"programs/{task}/{place + 1}-{name}"
        programs[task, place] = [
            _shown(f"{folder}/{path}", content, shared) for path, content in sources[task, place].items()
        ]

    def details(task: str, place: int) -> RunDetails:
        run = runs[place]
        search = best[task, place]
        attempts = journals[search.folder]
        return RunDetails(
            run=run,
            best=search,
            program=programs[task, place],
            frames=_frames(search.folder / FRAMES, shared),
            tree=family_tree(attempts, search.lineage) if attempts else None,
            lineage=_lineage(search, journals, _Room(_FOR_EDITS // parts)),
            failures=_failures(run, task, rows[task][run.label].failures, journals, _Room(_FOR_EXAMPLES // parts)),
        )

    return {task: [details(task, place) for place in range(len(runs))] for task in rows}


def _program_files(search: StoredSearch) -> dict[str, bytes]:
    """A search's best program is one file. A policy is a folder."""
    policy = search.folder / CHOSEN_POLICY
    if policy.is_dir():
        return {
            str(path.relative_to(policy)): path.read_bytes() for path in sorted(policy.rglob("*")) if path.is_file()
        }
    return {path.name: path.read_bytes() for path in sorted(search.folder.glob("best.*"))}


def _shown(path: str, content: bytes, room: _Room) -> ProgramFile:
    try:
        text = content.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError:
        return ProgramFile(path, content, None)
    return ProgramFile(path, content, text if room.takes(text) else None)


def _frames(folder: Path, room: _Room) -> dict[int, str]:
    frames = {
        int(path.stem): "data:image/jpeg;base64," + base64.b64encode(path.read_bytes()).decode()
        for path in folder.glob("*.jpg")
        if path.stem.isdecimal()
    }
    return dict(sorted(frames.items())) if room.takes(*frames.values()) else {}


def _lineage(search: StoredSearch, journals: Journals, room: _Room) -> list[LineageStep]:
    """The last edits are the first to get room."""
    steps = []
    fits = True
    for attempt in reversed([each for each in journals[search.folder] if each.number in search.lineage]):
        diff: list[str] = _diff(whole(search.folder, attempt), _EDIT_LINES) if fits else []
        fits = fits and room.takes(*diff)
        steps.append(LineageStep(attempt.number, attempt.value, diff if fits else None))
    return steps[::-1]


def _failures(run: ReportedRun, task: str, counts: Mapping[str, int], journals: Journals, room: _Room) -> list[Failure]:
    """Each reason, with the first attempt that failed for it."""
    failed = [(search, attempt) for search in run.searches(task) for attempt in journals[search.folder]]
    failures = []
    for reason, count in counts.items():
        search, attempt = next(pair for pair in failed if pair[1].reason == reason)
        transition = whole(search.folder, attempt)
        reply = "" if transition.child_code else transition.reply.content or transition.reply.reasoning
        example = Example(
            where=f"{run.name_of(search)}, attempt {attempt.number}",
            error=_cut(failure_text(transition) or "", _EXAMPLE_CHARACTERS),
            diff=_diff(transition, _EXAMPLE_LINES),
            reply=reply[-_EXAMPLE_CHARACTERS:],
        )
        failures.append(
            Failure(reason, count, example if room.takes(example.error, example.reply, *example.diff) else None)
        )
    return failures


def _diff(transition: Transition, most_lines: int) -> list[str]:
    lines = transition_diff(transition)[2:]  # without the names of the two files
    shown = [_cut(line, _LINE_CHARACTERS) for line in lines[:most_lines]]
    return shown if len(lines) <= most_lines else [*shown, f"… and {len(lines) - most_lines} more lines"]


def _cut(text: str, characters: int) -> str:
    return text if len(text) <= characters else f"{text[:characters]}…"
