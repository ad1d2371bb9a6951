"""Runs the C++ program of a task that has a verifier and no judge of its own."""

from pathlib import Path

from eft.machine import write_files
from eft.sandbox.cell import Cell
from eft.sandbox.job import Invalid
from eft.tasks import cpp

_STANDARD = "gnu++20"


def judge(cell: Cell, cases: list[str], seconds: float) -> list[str]:
    """What the program prints, given each case on its standard input."""
    files = {
        name: each if isinstance(each, bytes) else each.encode(errors="replace")
        for name, each in cell.job.files.items()
    }
    source = files.pop(cpp.SOURCE).decode()
    headers = cell.folder()
    write_files(files, headers)
    binary = cpp.build(cell, source, _STANDARD, [headers])
    return [_run(cell, binary, files, case, seconds) for case in cases]


def _run(cell: Cell, binary: Path, files: dict[str, bytes], case: str, seconds: float) -> str:
    folder = cell.folder()  # a new one each time, so that nothing passes from one case to the next
    write_files(files, folder)
    given = cell.scratch / "input"
    printed = cell.scratch / "output"
    given.write_text(case, encoding="utf-8")
    with given.open("rb") as stdin, printed.open("wb") as stdout:
        process = cell.start([binary], folder, [binary], cell.job.memory_bytes, stdin=stdin, stdout=stdout)
        status = cpp.finish(process, seconds)
    if status != 0:
        raise Invalid(f"took more than {seconds:g} s" if status is None else f"exited with status {status}")
    return printed.read_text(encoding="utf-8", errors="replace")
