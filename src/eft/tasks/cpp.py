"""For judges: compiling C++ and running it under limits, all confined."""

import os
import re
import select
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from eft.sandbox import pidfd
from eft.sandbox.cell import Cell
from eft.sandbox.job import Invalid
from eft.sandbox.stopwatch import Stopwatch

COMPILER = "g++"
SOURCE = "program.cpp"
_COMPILE_SECONDS = 120
_MARKER = re.compile(r"^#\s*EVOLVE-BLOCK-(START|END).*$", re.MULTILINE)  # scaffolds put these in C++ too


def build(cell: Cell, source: str, standard: str, includes: Sequence[Path] = ()) -> Path:
    folder = cell.folder()
    compiler = Path(shutil.which(COMPILER) or COMPILER)
    (folder / SOURCE).write_text(_MARKER.sub("", source), encoding="utf-8", errors="replace")
    command = [
        str(compiler),
        f"-std={standard}",
        "-O2",
        "-pipe",
        *(f"-I{path}" for path in includes),
        SOURCE,
        "-o",
        "main",
    ]
    prefix = compiler.resolve().parents[1]
    toolchain = [path for pattern in ("bin", "lib*", "include", "*-linux-gnu") for path in prefix.glob(pattern)]
    with (cell.folder() / "log").open("w+", errors="replace") as log:
        status = finish(cell.start(command, folder, [*toolchain, *includes], stderr=log), _COMPILE_SECONDS)
        log.seek(0)
        if status != 0:
            errors = [line.strip() for line in log if "error" in line or "undefined" in line]
            raise Invalid(f"it does not compile: {' '.join(errors[:3]) or 'the compiler ran out of time or memory'}")
    (folder / "main").chmod(0o755)
    return folder / "main"


def start(cell: Cell, binary: Path, memory_bytes: int, **streams: Any) -> subprocess.Popen[bytes]:
    """Start a candidate's binary, in a new folder each time so that nothing passes from one case to the next."""
    return cell.start([binary], cell.folder(), [binary], memory_bytes, stderr=subprocess.DEVNULL, **streams)


def finish(process: subprocess.Popen[bytes], seconds: float, partners: Sequence[int] = ()) -> int | None:
    """The exit status, or None if it had to be killed. `partners` are the ids of processes that it waits for."""
    exited = pidfd.open_process(process.pid)
    stopwatch = Stopwatch()
    left = seconds
    while not (in_time := bool(select.select([exited], [], [], max(left, 0))[0])) and left > 0:
        left = seconds - stopwatch.read([process.pid, *partners])
    os.close(exited)
    process.kill()
    status = process.wait()
    return status if in_time else None


def run_case(cell: Cell, binary: Path, case: Path, seconds: float, memory_bytes: int) -> Path:
    """The file with the program's output."""
    output = cell.scratch / "output"
    output.unlink(missing_ok=True)
    with case.open("rb") as stdin, output.open("wb") as stdout:
        status = finish(start(cell, binary, memory_bytes, stdin=stdin, stdout=stdout), seconds)
    if status != 0:
        raise Invalid(f"took more than {seconds:g} s on a case" if status is None else f"exited with status {status}")
    return output
