"""Terminal output. Markup is off, so text from users and models stays text."""

import os
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from time import monotonic
from typing import Protocol

from rich import box
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_FIRST_LINE_SECONDS = 5
_LOG_EVERY_SECONDS = 30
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
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, name in enumerate(columns):
        numeric = all(re.match(r"[-+\d]|$", str(row[index])) for row in rows)
        table.add_column(printable(name), justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*(printable(str(cell)) for cell in row))
    out = console()
    if not out.is_terminal:
        out.width = _UNWRAPPED
    out.print(table)


class Advance(Protocol):
    def __call__(self, steps: int = 1, note: str = "") -> None: ...


@contextmanager
def progress(title: str, total: int, done: int = 0) -> Iterator[Advance]:
    """A progress bar on a terminal. A log file gets a line every half minute, however long one step takes."""
    out = console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn(), TimeElapsedColumn())
    note_column = TextColumn("{task.fields[note]}", markup=False)
    started = monotonic()
    ended = threading.Event()
    with Progress(*columns, note_column, console=out, disable=not out.is_terminal) as bar:
        task = bar.add_task(title, total=total, completed=done, note="")

        def line() -> None:
            (state,) = bar.tasks
            text = f"{title} {state.completed:.0f}/{total} after {monotonic() - started:.0f} s {state.fields['note']}"
            out.print(text.strip(), soft_wrap=True)

        def keep_logging() -> None:
            pause = _FIRST_LINE_SECONDS
            while not ended.wait(pause):
                line()
                pause = _LOG_EVERY_SECONDS

        if not out.is_terminal:
            threading.Thread(target=keep_logging, daemon=True).start()
        try:
            yield lambda steps=1, note="": bar.update(task, advance=steps, note=printable(note))
        finally:
            ended.set()
    if not out.is_terminal and monotonic() - started > _FIRST_LINE_SECONDS:
        line()
