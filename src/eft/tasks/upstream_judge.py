"""Runs a third party's evaluator, confined, under the interpreter that the user chose."""

import json
import os
from pathlib import Path
from typing import Any

from eft.sandbox.cell import Cell
from eft.sandbox.grants import may_hold_keys
from eft.sandbox.job import Invalid

# An evaluator defines evaluate(path), or is a script whose last line of output is JSON.
_RUNNER = """
import contextlib, importlib, io, json, os, runpy, sys
os.cpu_count = lambda count=int(os.environ["PYTHON_CPU_COUNT"]): count
evaluator, program, *folders = sys.argv[1:]
sys.path[:0], sys.argv = folders, [evaluator, program]
module = importlib.import_module("evaluator")
if hasattr(module, "evaluate"):
    result = module.evaluate(program)
    metrics, artifacts = getattr(result, "metrics", result), getattr(result, "artifacts", None)
else:
    with contextlib.redirect_stdout(io.StringIO()) as printed, contextlib.suppress(SystemExit):
        runpy.run_path(evaluator, run_name="__main__")
    result = json.loads(printed.getvalue().strip().splitlines()[-1])
    metrics, artifacts = result.get("metrics") or result, result.get("artifacts")
with open(program + ".json", "w") as file:
    plain = lambda value: value.tolist() if hasattr(value, "tolist") else str(value)
    json.dump([dict(metrics), dict(artifacts or {})], file, default=plain)
"""
_MAX_RESULT_BYTES = 1 << 20
_HARMLESS = (".gitignore", ".gitkeep", ".DS_Store")  # to hide one costs a rule for each file beside it


def shown_files(folder: Path) -> list[Path]:
    """What an evaluator may read of its folder, less the `hidden_files`. Configs and dot files may hold keys."""
    return sorted(path for path in folder.iterdir() if not (path.name[0] == "." or path.match("config*.y*ml")))


def hidden_files(folder: Path) -> tuple[Path, ...]:
    """What may hold keys in the subfolders of an evaluator's folder."""
    hidden: list[Path] = []
    for shown in shown_files(folder):
        for parent, children, names in os.walk(shown.resolve()):
            paths = (Path(parent, name) for name in (*children, *names) if name not in _HARMLESS)
            hidden += filter(may_hold_keys, paths)
            children[:] = [name for name in children if not name.startswith(".")]
    return tuple(sorted(hidden))


def judge(cell: Cell, folder: Path, evaluator: Path) -> Any:
    work = cell.folder()
    ((name, code),) = cell.job.files.items()
    shown = shown_files(folder)  # linked in, for evaluators that use relative paths
    for path in shown:
        if path.name != name:
            (work / path.name).symlink_to(path)
    assert isinstance(code, str)
    (work / name).write_text(code, encoding="utf-8", errors="replace")
    command: list[str | Path] = [
        cell.python,
        "-B",
        "-c",
        _RUNNER,
        evaluator,
        work / name,
        work / evaluator.parent.relative_to(folder),
        work,
    ]
    with (cell.scratch / "log").open("w+", errors="replace") as log:
        status = cell.start(command, work, shown, stderr=log).wait()
        log.seek(0)
        last_words = "".join(log.readlines()[-1:]).strip()
    result = work / f"{name}.json"
    try:
        if status == 0 and not result.is_symlink() and result.stat().st_size <= _MAX_RESULT_BYTES:
            metrics, artifacts = json.loads(result.read_bytes())
            return dict(metrics), dict(artifacts)
    except (OSError, ValueError, TypeError):
        pass
    raise Invalid(f"the evaluator gave no result (status {status}): {last_words}")
