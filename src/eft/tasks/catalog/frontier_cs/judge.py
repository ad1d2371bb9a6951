"""Judges a problem folder in FrontierCS's layout with its own checker or interactor. A failed case scores 0.

The cases and limits are those of FrontierCS's own judge. docs/task-data.md lists the differences.
"""

import os
import re
import resource
import shutil
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from subprocess import DEVNULL, PIPE, Popen
from typing import Any, cast

import psutil
import yaml

from eft.identity import digest_files
from eft.machine import cache_dir
from eft.sandbox.cell import Cell
from eft.sandbox.job import Invalid
from eft.tasks import cpp
from eft.tasks.checks import require

_UNITS = {"ms": 1e-3, "s": 1, "k": 2**10, "kb": 2**10, "m": 2**20, "mb": 2**20, "g": 2**30, "gb": 2**30}
_CHECKER_SECONDS = 60


def judge(cell: Cell, problem: object, files: list[Path]) -> float:
    folder = files[0].parent
    config = yaml.safe_load((folder / "config.yaml").read_bytes())
    seconds = _amount(config.get("time_limit") or config.get("time", "2s"))
    memory = int(_amount(config.get("memory_limit") or config.get("memory", "256m")))
    interactive = config.get("type") == "interactive"
    source = config.get("interactor", "interactor.cc") if interactive else config.get("checker", "chk.cc")
    cases = _cases(folder / "testdata", config)
    checker = _checker(cell, folder / source)
    binary = cpp.build(cell, cast(str, cell.job.files[cpp.SOURCE]), "gnu++17")
    play = _interact if interactive else _check
    return 100 * fmean(play(cell, checker, binary, case, seconds, memory) for case in cases)


def _cases(folder: Path, config: dict[str, Any]) -> list[Path]:
    """Every case in the folder. The config's count is a minimum, by which an incomplete copy is known."""
    cases = sorted(folder.glob("*.in"))
    expected = max(1, sum(subtask.get("n_cases", 0) for subtask in config.get("subtasks", ())))
    require(len(cases) >= expected, f"{folder} has {len(cases)} cases, and should have at least {expected}")
    return cases


def _amount(text: object) -> float:
    number, unit = re.findall(r"([\d.]+)\s*([a-z]*)", str(text).lower())[0]
    return float(number) * _UNITS.get(unit, 1)


def _checker(cell: Cell, source: Path) -> Path:
    """Compiled once: testlib takes several seconds."""
    headers = [
        path
        for parent in source.parents[:3]
        for name in ("testlib.h", "judge/include/testlib.h")
        for path in parent.glob(name)
    ]
    cached = cache_dir("checkers") / digest_files([source, *headers[:1]])
    if not cached.exists():
        includes = [source.parent, *(header.parent for header in headers[:1])]
        try:
            built = cpp.build(cell, source.read_text(encoding="utf-8-sig", errors="replace"), "gnu++17", includes)
        except Invalid as error:
            raise Invalid(f"{source}: {error}") from None
        Path(shutil.copy(built, f"{cached}.{os.getpid()}")).replace(cached)
    return cached


def _check(cell: Cell, checker: Path, binary: Path, case: Path, seconds: float, memory: int) -> float:
    output = cell.scratch / "output"
    output.unlink(missing_ok=True)
    with case.open("rb") as stdin, output.open("wb") as stdout:
        if not _ends_well(cpp.start(cell, binary, memory, stdin=stdin, stdout=stdout), seconds):
            return 0.0
    if b"Ratio:" in output.read_bytes():  # a checker may echo it
        return 0.0
    process = _start_checker(cell, checker, case, output, stdout=DEVNULL)
    return _ratio(cell, cpp.finish(process, _CHECKER_SECONDS))


def _interact(cell: Cell, interactor: Path, binary: Path, case: Path, seconds: float, memory: int) -> float:
    with _start_checker(cell, interactor, case, Path("transcript"), stdin=PIPE, stdout=PIPE) as theirs:
        ours = cpp.start(cell, binary, memory, stdin=theirs.stdout, stdout=theirs.stdin)
        theirs.stdin.close()
        theirs.stdout.close()
        finished = _ends_well(ours, seconds, partners=[theirs.pid])
        ratio = _ratio(cell, cpp.finish(theirs, _CHECKER_SECONDS if finished else 0))
    return ratio if finished else 0.0


def _ends_well(process: Popen[bytes], seconds: float, partners: Sequence[int] = ()) -> bool:
    """Whether a candidate exits with status 0 in time.

    The limit is on the CPU time of all its threads. Waiting for an interactor may take as long again.
    """
    confining = sum(psutil.Process(process.pid).cpu_times()[:2])  # spent before the candidate's own code began
    before = _cpu_seconds_of_ended_children()
    status = cpp.finish(process, 2 * seconds if partners else seconds, partners)
    return status == 0 and _cpu_seconds_of_ended_children() - before - confining <= seconds


def _cpu_seconds_of_ended_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _start_checker(cell: Cell, checker: Path, case: Path, output: Path, **streams: Any) -> Any:
    answer = next(
        (path for path in (case.with_suffix(".ans"), case.with_suffix(".out")) if path.exists()), Path(os.devnull)
    )
    with (cell.scratch / "verdict").open("wb") as verdict:
        readable = [checker, case, answer]
        if output.is_absolute():
            readable.append(output)
        return cell.start([checker, case, output, answer], cell.folder(), readable, stderr=verdict, **streams)


def _ratio(cell: Cell, status: int | None) -> float:
    """Checkers give partial credit with any exit status. testlib quotes what it echoes, and that is ignored."""
    verdict = re.sub(r'(?s)".*"', "", (cell.scratch / "verdict").read_text(errors="replace"))
    found = re.search(r"Ratio: (\d+(?:\.\d*)?(?:[eE][-+]?\d+)?)", verdict)
    return min(float(found[1]), 1.0) if found and status is not None else float(status == 0)
