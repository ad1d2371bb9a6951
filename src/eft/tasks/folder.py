"""Loads a family of tasks from a folder with task.yaml, a starting program and verifier.py."""

import runpy
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import yaml
from jinja2 import StrictUndefined, Template, TemplateError
from pydantic import PositiveFloat, ValidationError

from eft.config import Settings
from eft.errors import UserError
from eft.runs import digest, digest_files
from eft.sandbox.client import Sandbox
from eft.tasks.checks import Invalid
from eft.tasks.task import Evaluation, Task


class _Variant(Settings):
    params: dict[str, Any] = {}
    best_human: float | None = None
    best_known: float | None = None
    reference: PositiveFloat = 1.0  # the value whose combined_score is 1


class _Family(Settings):
    domain: str
    statement: str
    entry: str
    direction: Literal["maximize", "minimize"]
    timeout: PositiveFloat
    tasks: dict[str, _Variant]


@dataclass(frozen=True)
class _Judge:
    """Runs a candidate for its answer, and has the family's verifier compute the value in our process."""

    folder: Path
    family: _Family
    variant: _Variant

    @cached_property
    def verifier(self) -> Mapping[str, Any]:
        return runpy.run_path(str(self.folder / "verifier.py"))

    @cached_property
    def arguments(self) -> list[Any]:
        return list(self.verifier["inputs"](**self.variant.params)) if "inputs" in self.verifier else []

    async def evaluate(self, code: str, sandbox: Sandbox) -> Evaluation:
        outcome = await sandbox.call(code, self.family.entry, self.family.timeout, self.arguments)
        if outcome.error is not None:
            return Evaluation.invalid(outcome.error, outcome.timed_out, outcome.output)
        try:
            with np.errstate(all="ignore"):
                value = np.float64(self.verifier["verify"](outcome.value, **self.variant.params))
                ratio = value / self.variant.reference
                drawing = self.verifier["draw"](outcome.value) if "draw" in self.verifier else None
                return Evaluation.valid(float(value), float(ratio if self.maximize else 1 / ratio), drawing)
        except Invalid as error:
            return Evaluation.invalid(str(error))

    @property
    def maximize(self) -> bool:
        return self.family.direction == "maximize"


def load_family(folder: Path) -> list[Task]:
    path = folder / "task.yaml"
    try:
        family = _Family.model_validate(yaml.safe_load(path.read_bytes()))
        return [_task(folder, family, name) for name in family.tasks]
    except ValidationError as error:
        problem = error.errors()[0]
        raise UserError(f"{path}: {'.'.join(map(str, problem['loc']))}: {problem['msg']}") from None
    except (yaml.YAMLError, TemplateError) as error:
        raise UserError(f"{path}: {error}") from None


def _task(folder: Path, family: _Family, name: str) -> Task:
    variant = family.tasks[name]
    judge = _Judge(folder, family, variant)
    statement, program = (
        Template(text, undefined=StrictUndefined).render(variant.params).strip()
        for text in (family.statement, (folder / "program.py.jinja").read_text(encoding="utf-8-sig"))
    )
    rules = family.model_dump(exclude={"tasks"}), variant.params, variant.reference
    return Task(
        name=name,
        domain=family.domain,
        statement=statement,
        program=program,
        language="python",
        maximize=judge.maximize,
        timeout=family.timeout,
        best_human=variant.best_human,
        best_known=variant.best_known,
        version=digest(rules, program, digest_files([folder / "verifier.py"]))[:12],
        evaluate=judge.evaluate,
    )
