"""Task folders in OpenEvolve's and SkyDiscover's layout, unchanged."""

import math
import os
import shutil
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from eft.errors import UserError
from eft.identity import digest, digest_files
from eft.records import is_broken, score, timed_out
from eft.runs import LOCK, MANIFEST
from eft.sandbox.client import Sandbox
from eft.tasks.task import SUFFIXES, Evaluation, Task

_DEFAULT_TIMEOUT = 300  # OpenEvolve's
_DEFAULT_STATEMENT = "system_message"  # names OpenEvolve's own
_MAX_FEEDBACK_CHARACTERS = 20_000  # what OpenEvolve shows of one artifact
_BY_PRODUCTS = (".*", "__pycache__", "openevolve_output", "config*.y*ml", "*.md", "*.log")
_LANGUAGES = {suffix: language for language, suffix in SUFFIXES.items()} | {".rs": "rust", ".js": "javascript"}


@dataclass(frozen=True)
class Upstream:
    """Only these fields are taken from the folder's config, which may hold keys."""

    folder: Path
    statement: str
    program: str
    suffix: str
    timeout: float

    @classmethod
    def read(cls, folder: Path) -> "Upstream":
        programs = sorted(folder.glob("initial_program.*")) or sorted(folder.glob("init_program.*"))
        if not programs:
            raise UserError(f"{folder} has no initial_program.*")
        path = min(folder.glob("config*.y*ml"), key=lambda path: (path.stem != "config", path), default=None)
        try:
            config = (yaml.safe_load(path.read_bytes()) if path else None) or {}
            statement = (config.get("prompt") or {}).get("system_message")
            timeout = float((config.get("evaluator") or {}).get("timeout") or _DEFAULT_TIMEOUT)
        except (yaml.YAMLError, AttributeError, TypeError, ValueError) as error:
            line = getattr(getattr(error, "problem_mark", None), "line", None)  # the parser's message quotes the file
            raise UserError(
                f"{path} is not a valid config" + (f" (line {line + 1})" if line is not None else "")
            ) from None
        texts = [path for path in sorted(folder.glob("*.txt")) if not path.name.startswith("requirements")]
        if statement is None and len(texts) == 1:
            statement = texts[0].read_text(encoding="utf-8-sig")
        program = programs[0].read_text(encoding="utf-8-sig")
        return cls(folder.resolve(), statement or _DEFAULT_STATEMENT, program, programs[0].suffix, timeout)

    @property
    def helpers(self) -> dict[str, str]:
        """The modules beside the evaluator, which a starting program may import."""
        paths = (path for path in self.folder.glob("evaluator/*.py") if not path.name.startswith("evaluat"))
        return {path.name: path.read_text(encoding="utf-8-sig") for path in paths}


def is_upstream(folder: Path) -> bool:
    return any(folder.glob("init*_program.*"))


def third_party_task(folder: Path, python: str | None) -> Task:
    """The folder's own evaluator gives the score, so we cannot vouch for it."""
    upstream = Upstream.read(folder)
    folder = upstream.folder
    evaluator = next(
        (path for path in (folder / "evaluator.py", folder / "evaluator/evaluator.py") if path.exists()), None
    )
    if evaluator is None:
        raise UserError(f"{folder} has no evaluator.py or evaluator/evaluator.py")
    if not (interpreter := shutil.which(python or sys.executable)):
        raise UserError(f"python={python} is not an executable")
    params = {"folder": folder, "evaluator": evaluator, "python": Path(interpreter).absolute()}
    return Task(
        name=f"{folder.parent.name}_{folder.name}" if folder.name.isdigit() else folder.name,
        domain="unknown",
        statement=upstream.statement,
        program=upstream.program,
        language=_LANGUAGES.get(upstream.suffix, upstream.suffix.lstrip(".")),
        maximize=True,
        best_human=None,
        best_known=None,
        version=digest(upstream.statement, upstream.program, digest_files(_scoring_files(folder)))[:12],
        evaluate=partial(_evaluate, upstream, params),
        third_party=True,
    )


def _scoring_files(folder: Path) -> Iterator[Path]:
    """All that an evaluator may read, but for notes, caches, and the output of searches that ran in its folder."""
    for parent, children, names in os.walk(folder):
        children[:] = [name for name in children if not _is_by_product(Path(parent, name))]
        paths = (Path(parent, name) for name in names)
        yield from (path for path in paths if path.is_file() and not _is_by_product(path))


def _is_by_product(path: Path) -> bool:
    return any(map(path.match, _BY_PRODUCTS)) or any((path / name).exists() for name in (MANIFEST, LOCK, "checkpoints"))


async def _evaluate(upstream: Upstream, params: Mapping[str, Any], code: str, sandbox: Sandbox) -> Evaluation:
    judge = Path(__file__).with_name("upstream_judge.py")
    call = partial(sandbox.call, {f"program{upstream.suffix}": code}, "", upstream.timeout, [params], judge)
    outcome = await call()
    if outcome.starved and timed_out(outcome.value[0]):
        outcome = await call(alone=True)  # the evaluator's own limit goes by the clock on the wall
    if outcome.error is not None:
        return Evaluation.invalid(outcome.error, outcome.timed_out, outcome.output)
    metrics, artifacts = outcome.value
    feedback = {str(name): str(text)[:_MAX_FEEDBACK_CHARACTERS] for name, text in artifacts.items()}
    value = score(metrics)
    if is_broken(metrics) or value is None or not math.isfinite(value):
        reason = metrics.get("error") or feedback.get("error") or "the evaluator gave no finite, valid score"
        return Evaluation(Evaluation.invalid(str(reason)[:_MAX_FEEDBACK_CHARACTERS]).metrics, feedback)
    # Under those two names our own records keep the value and the reason for failing.
    theirs = {f"its_{name}" if name in ("value", "error") else name: metric for name, metric in metrics.items()}
    return Evaluation(theirs | {"combined_score": value}, feedback)
