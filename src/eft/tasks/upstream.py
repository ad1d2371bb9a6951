"""Task folders in OpenEvolve's and SkyDiscover's layout, unchanged."""

import math
import shutil
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import yaml

from eft import migration
from eft.config import Objective, TaskSources
from eft.errors import UserError
from eft.identity import digest, digest_folder
from eft.prompts import digest_templates
from eft.records import is_broken, objectives, score, scored_by, timed_out
from eft.sandbox.client import Sandbox
from eft.tasks.task import SUFFIXES, Evaluation, Task
from eft.tasks.versioning import scoring_files

_DEFAULT_TIMEOUT = 300  # OpenEvolve's
_DEFAULT_STATEMENT = "system_message"  # names OpenEvolve's own
_MAX_FEEDBACK_CHARACTERS = 20_000  # what OpenEvolve shows of one artifact
_LIST_PACKAGES = """
import importlib.metadata, sys
packages = importlib.metadata.distributions()
print(sys.version_info, sorted(f"{each.metadata['Name']} {each.version}" for each in packages))
"""
_LANGUAGES = {suffix: language for language, suffix in SUFFIXES.items()} | {".rs": "rust", ".js": "javascript"}


@dataclass(frozen=True)
class Upstream:
    """What we take from a third party's task folder. The rest of its config is left, since it may hold keys."""

    folder: Path
    statement: str
    program: str
    suffix: str
    timeout: float
    rewrites: bool  # `diff_based_evolution: false`
    templates: Path | None

    @classmethod
    def read(cls, folder: Path) -> "Upstream":
        programs = sorted(folder.glob("initial_program.*")) or sorted(folder.glob("init_program.*"))
        if not programs:
            raise UserError(f"{folder} has no initial_program.*")
        path = min(folder.glob("config*.y*ml"), key=lambda path: (path.stem != "config", path), default=None)
        try:
            config = (yaml.safe_load(path.read_bytes()) if path else None) or {}
            statement = (config.get("prompt") or {}).get("system_message")
            template_dir = (config.get("prompt") or {}).get("template_dir")
            templates = (folder / template_dir).resolve() if template_dir else None
            rewrites = config.get("diff_based_evolution") is False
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
        return cls(
            folder.resolve(), statement or _DEFAULT_STATEMENT, program, programs[0].suffix, timeout, rewrites, templates
        )

    @property
    def helpers(self) -> dict[str, str]:
        """The modules beside the evaluator, which a starting program may import."""
        paths = (path for path in self.folder.glob("evaluator/*.py") if not path.name.startswith("evaluat"))
        return {path.name: path.read_text(encoding="utf-8-sig") for path in paths}


def is_upstream(folder: Path) -> bool:
    return any(folder.glob("init*_program.*"))


def third_party_task(folder: Path, sources: TaskSources) -> Task:
    """A task that the folder's own evaluator scores, so that we cannot vouch for its values."""
    upstream = Upstream.read(folder)
    folder = upstream.folder
    places = (folder / "evaluator.py", folder / "evaluator/evaluator.py")
    evaluator = next((path for path in places if path.exists()), None)
    if evaluator is None:
        raise UserError(f"{folder} has no evaluator.py or evaluator/evaluator.py")
    if not (interpreter := shutil.which(sources.python or sys.executable)):
        raise UserError(f"python={sources.python} is not an executable")
    if upstream.templates and not upstream.templates.is_dir():
        raise UserError(f"the config in {folder} sets prompt.template_dir to {upstream.templates}, which is no folder")
    params = {"folder": folder, "evaluator": evaluator, "python": Path(interpreter).absolute()}
    files = list(scoring_files(folder))
    settings = (upstream.timeout, upstream.rewrites, upstream.templates and digest_templates(upstream.templates))
    packages = sources.python and _installed_packages(interpreter)
    objective = (sources.metric, sources.direction)
    return Task(
        name=f"{folder.parent.name}_{folder.name}" if folder.name.isdigit() else folder.name,
        domain="unknown",
        statement=upstream.statement,
        program=upstream.program,
        language=_LANGUAGES.get(upstream.suffix, upstream.suffix.lstrip(".")),
        maximize=sources.direction != "minimize",
        best_human=None,
        best_known=None,
        version=digest(upstream.statement, settings, digest_folder(folder, files), packages, objective)[:12],
        version_in_format_1=migration.third_party_version(upstream.statement, upstream.program, files),
        evaluate=partial(_evaluate, upstream, params, sources),
        third_party=True,
        mode="rewrite" if upstream.rewrites else "diff",
        templates=upstream.templates,
    )


@cache
def _installed_packages(python: str) -> str:
    """The interpreter's version and those of its packages, which stand for it wherever it has moved."""
    listed = subprocess.run([python, "-I", "-c", _LIST_PACKAGES], capture_output=True, text=True)
    if listed.returncode:
        raise UserError(f"python={python} does not run as Python 3.8 or later: {listed.stderr.strip()[-200:]}")
    return listed.stdout


async def _evaluate(
    upstream: Upstream, params: Mapping[str, Any], objective: Objective, code: str, sandbox: Sandbox
) -> Evaluation:
    judge = Path(__file__).with_name("upstream_judge.py")
    call = partial(sandbox.call, {f"program{upstream.suffix}": code}, "", upstream.timeout, [params], judge)
    outcome = await call()
    if outcome.starved and timed_out(outcome.value[0]):
        outcome = await call(alone=True)  # the evaluator's own limit goes by the clock on the wall
    if outcome.error is not None:
        return Evaluation.invalid(outcome.error, outcome.timed_out, outcome.output)
    metrics, artifacts = outcome.value
    feedback = {str(name): str(text)[:_MAX_FEEDBACK_CHARACTERS] for name, text in artifacts.items()}
    maximize = objective.direction != "minimize"
    number = score(scored_by(metrics, objective.metric, maximize) if objective.metric else metrics)
    if (
        number is None
        and (objective.metric or len(objectives(metrics)) > 1)
        and not is_broken(metrics)
        and code == upstream.program
    ):
        lacking = objective.metric or "combined_score"
        reason = f"its evaluator gives {', '.join(metrics)} and no {lacking}; say which is the score"
        return Evaluation.invalid(f"{reason}, with metric=NAME direction=maximize or minimize")
    if is_broken(metrics) or number is None or not math.isfinite(number):
        reason = metrics.get("error") or feedback.get("error") or "the evaluator gave no finite, valid score"
        return Evaluation(Evaluation.invalid(str(reason)[:_MAX_FEEDBACK_CHARACTERS]).metrics, feedback)
    # Under those two names our own records keep the value and the reason for failing.
    theirs = {f"its_{name}" if name in ("value", "error") else name: metric for name, metric in metrics.items()}
    value = {} if maximize else {"value": -number}
    return Evaluation(theirs | value | {"combined_score": number}, feedback)
