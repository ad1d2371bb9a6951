"""Terminal output. Markup is off, so text from users and models stays text."""

import math
import os
import re
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from itertools import compress, count
from time import monotonic
from typing import Protocol

from rich import box
from rich.console import Console, Group, JustifyMethod, OverflowMethod, RenderableType
from rich.live import Live
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TaskProgressColumn,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)
from rich.table import Table
from rich.text import Text

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_FIRST_LINE_SECONDS = 5
_LOG_EVERY_SECONDS = 30
_LOG_TABLE_AT_LEAST_EVERY_SECONDS = 1800
_LINES_BESIDE_ROWS = (
    6  # on a terminal: the bar, its note, the heading and its rule, the count of hidden rows, the cursor
)
_SECONDS_A_PAGE = 8
_NARROW = 100  # columns
_UNWRAPPED = 10_000  # columns; a table sent to a file keeps each row on one line


def is_main_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


def console(stderr: bool = False) -> Console:
    return Console(
        stderr=stderr, markup=False, highlight=False, emoji=False, force_jupyter=False, quiet=not is_main_process()
    )


def printable(text: str) -> str:
    """Spell out control characters, which would command the terminal, and what UTF-8 or XML cannot hold."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def say(message: str) -> None:
    console().print(printable(message), soft_wrap=True)


def warn(message: str) -> None:
    console(stderr=True).print(printable(message), soft_wrap=True)


def show_table(columns: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    _print_table(console(), _table(columns, rows))


def _print_table(out: Console, table: Table) -> None:
    if not out.is_terminal:
        out.width = _UNWRAPPED
    out.print(table)


def _table(columns: Sequence[str], rows: Sequence[Sequence[object]], one_line_each: bool = False) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=one_line_each)
    for index, name in enumerate(columns):
        numeric = all(re.match(r"[-+\d]|$", str(row[index])) for row in rows)
        justify: JustifyMethod = "right" if numeric else "left"
        table.add_column(printable(name), justify=justify, overflow="fold", no_wrap=one_line_each and numeric)
    overflow: OverflowMethod = "ellipsis" if one_line_each else "fold"
    for row in rows:
        table.add_row(*(Text(printable(str(cell)), no_wrap=one_line_each, overflow=overflow) for cell in row))
    return table


class Advance(Protocol):
    def __call__(self, steps: int = 1, note: str = "") -> None: ...


@dataclass(frozen=True)
class Details:
    """What is shown beside a progress bar: a line, and a table."""

    note: str
    columns: Sequence[str]
    rows: Sequence[Sequence[object]]
    spare: Collection[str] = ()  # the columns that a narrow terminal goes without

    def table(self, out: Console, page: slice = slice(None)) -> Table:
        is_narrow = out.is_terminal and out.width < _NARROW
        shown = [not (is_narrow and name in self.spare) for name in self.columns]
        rows = [list(compress(row, shown)) for row in self.rows[page]]
        return _table(list(compress(self.columns, shown)), rows, one_line_each=True)

    def show_table(self, stderr: bool = False) -> None:
        out = console(stderr)
        _print_table(out, self.table(out))


@contextmanager
def progress(title: str, total: int, done: int = 0, details: Callable[[], Details] | None = None) -> Iterator[Advance]:
    """A progress bar on a terminal. A log file gets a line every half minute, however long one step takes.

    `details` is called from another thread, whenever there is something to draw.
    """
    out = console(stderr=True)
    columns = [TextColumn("{task.description}"), BarColumn(), TaskProgressColumn()]
    if details is None:  # else they have the time left, from more than the last half minute
        columns.append(TimeRemainingColumn())
    note_column = TextColumn("{task.fields[note]}", markup=False)
    bar = Progress(*columns, MofNCompleteColumn(), TimeElapsedColumn(), note_column, console=out)
    task = bar.add_task(title, total=total, completed=done, note="")
    with _drawing(bar, details) if out.is_terminal else _logging(bar, details):
        yield lambda steps=1, note="": bar.update(task, advance=steps, note=printable(note))


def _drawing(bar: Progress, details: Callable[[], Details] | None) -> AbstractContextManager[object]:
    if details is None:
        return bar
    turns = count()

    def picture() -> RenderableType:
        """The bar and as many rows as fit. A longer table is shown a page at a time."""
        now = details()
        room = max(bar.console.height - _LINES_BESIDE_ROWS, 1)
        pages = math.ceil(len(now.rows) / room)
        page = next(turns) // _SECONDS_A_PAGE % pages
        table = now.table(bar.console, slice(page * room, (page + 1) * room))
        return Group(bar, printable(now.note), table, f"page {page + 1} of {pages}" if pages > 1 else "")

    return Live(console=bar.console, get_renderable=picture, refresh_per_second=1, transient=True)


@contextmanager
def _logging(bar: Progress, details: Callable[[], Details] | None) -> Iterator[None]:
    """Write lines in place of a bar. A table may be hundreds of lines, so it comes ever more rarely."""
    (task,) = bar.tasks
    started = monotonic()
    ended = threading.Event()

    def log(with_table: bool) -> None:
        now = details() if details else None
        note = now.note if now else task.fields["note"]
        warn(f"{task.description} {task.completed:.0f}/{task.total} after {monotonic() - started:.0f} s {note}".strip())
        if now and with_table:
            now.show_table(stderr=True)

    def keep_logging() -> None:
        pause = _FIRST_LINE_SECONDS
        table_due = 0.0
        while not ended.wait(pause):
            elapsed = monotonic() - started
            log(with_table=elapsed >= table_due)
            if elapsed >= table_due:
                table_due = elapsed + min(elapsed, _LOG_TABLE_AT_LEAST_EVERY_SECONDS)
            pause = _LOG_EVERY_SECONDS

    threading.Thread(target=keep_logging, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
    if monotonic() - started > _FIRST_LINE_SECONDS:
        log(with_table=True)


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 90 * 60 else f"{seconds / 3600:,.1f} h"
