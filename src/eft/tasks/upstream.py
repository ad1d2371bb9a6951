"""Task folders in OpenEvolve's and SkyDiscover's layout, unchanged."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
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
from eft.sandbox.job import Access, Outcome
from eft.tasks.card import CARD, Card
from eft.tasks.interpreter import find_interpreter
from eft.tasks.task import SUFFIXES, Evaluation, Task
from eft.tasks.upstream_judge import hidden_files
from eft.tasks.versioning import files_to_send, scoring_files

_DEFAULT_TIMEOUT = 300  # OpenEvolve's
_DEFAULT_STATEMENT = "system_message"  # names OpenEvolve's own
_MAX_FEEDBACK_CHARACTERS = 20_000  # what OpenEvolve shows of one artifact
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

    @classmethod
    def of_card(cls, card: Card) -> "Upstream":
        suffix = card.program_file.suffix
        return cls(card.folder, card.statement, card.program, suffix, card.timeout, rewrites=False, templates=None)

    @property
    def language(self) -> str:
        return _LANGUAGES.get(self.suffix, self.suffix.lstrip("."))

    @property
    def helpers(self) -> dict[str, str]:
        """The modules beside the evaluator, which a starting program may import."""
        modules = self.folder.glob("*.py" if (self.folder / CARD).is_file() else "evaluator/*.py")
        paths = (path for path in modules if not path.name.startswith(("evaluat", "initial_program")))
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
    interpreter = find_interpreter(sources.python) if sources.python else None
    if upstream.templates and not upstream.templates.is_dir():
        raise UserError(f"the config in {folder} sets prompt.template_dir to {upstream.templates}, which is no folder")
    params = {"folder": folder, "evaluator": evaluator}
    files = list(scoring_files(folder))
    settings = (upstream.timeout, upstream.rewrites, upstream.templates and digest_templates(upstream.templates))
    packages = interpreter.packages if interpreter else None
    access = Access(
        python=interpreter.path if interpreter else None,
        hidden=hidden_files(folder),
        judge_reads=tuple(files_to_send(folder)),
    )
    objective = (sources.metric, sources.direction)
    return Task(
        name=f"{folder.parent.name}_{folder.name}" if folder.name.isdigit() else folder.name,
        domain="unknown",
        statement=upstream.statement,
        program=upstream.program,
        language=upstream.language,
        maximize=sources.direction != "minimize",
        best_human=None,
        best_known=None,
        version=digest(upstream.statement, settings, digest_folder(folder, files), packages, objective)[:12],
        version_in_format_1=migration.third_party_version(upstream.statement, upstream.program, files),
        evaluate=partial(_evaluate, upstream, params, access, sources),
        third_party=True,
        mode="rewrite" if upstream.rewrites else "diff",
        templates=upstream.templates,
        timeout=upstream.timeout,
    )


async def _evaluate(
    upstream: Upstream, params: Mapping[str, Any], access: Access, objective: Objective, code: str, sandbox: Sandbox
) -> Evaluation:
    judge = Path(__file__).with_name("upstream_judge.py")
    files = {f"program{upstream.suffix}": code}
    access = replace(access, gpu=sandbox.limits.gpu)  # such a folder does not say whether it needs a GPU
    call = partial(sandbox.call, files, "", upstream.timeout, [params], judge, access=access)
    outcome = await call()
    if outcome.starved and timed_out(outcome.value[0]):
        outcome = await call(timed=True)  # the evaluator's own limit goes by the clock on the wall
    return read_evaluation(outcome, objective, is_start=code == upstream.program)


def read_evaluation(outcome: Outcome, objective: Objective, is_start: bool) -> Evaluation:
    """What a third party's evaluator said, as an evaluation. The outcome's value is its metrics and its artifacts."""
    if outcome.error is not None:
        return Evaluation.invalid(outcome.error, outcome.timed_out, outcome.output)
    metrics, artifacts = outcome.value
    feedback = {str(name): str(text)[:_MAX_FEEDBACK_CHARACTERS] for name, text in artifacts.items()}
    maximize = objective.direction != "minimize"
    number = score(scored_by(metrics, objective.metric, maximize) if objective.metric else metrics)
    if number is None and (objective.metric or len(objectives(metrics)) > 1) and not is_broken(metrics) and is_start:
        lacking = objective.metric or "combined_score"
        reason = f"its evaluator gives {', '.join(metrics)} and no {lacking}; say which is the score"
        return Evaluation.invalid(f"{reason}, with metric=NAME direction=maximize or minimize")
    if is_broken(metrics) or number is None or not math.isfinite(number):
        reason = metrics.get("error") or feedback.get("error") or "the evaluator gave no finite, valid score"
        reason = str(reason)[:_MAX_FEEDBACK_CHARACTERS]
        if outcome.denied:
            reason = f"{reason}. {outcome.denied}"
            feedback["confinement"] = outcome.denied
        return Evaluation(Evaluation.invalid(reason).metrics, feedback)
    # Under those two names our own records keep the value and the reason for failing.
    theirs = {f"its_{name}" if name in ("value", "error") else name: metric for name, metric in metrics.items()}
    value = {} if maximize else {"value": -number}
    return Evaluation(theirs | value | {"combined_score": number}, feedback)
