"""Loads a family of tasks from a folder in our layout. docs/tasks.md describes it."""

import math
import runpy
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import yaml
from jinja2 import StrictUndefined, Template, TemplateError, TemplateSyntaxError
from pydantic import AfterValidator, Field, PositiveFloat, ValidationError

from eft import migration
from eft.config import Settings
from eft.errors import UserError, first_problem
from eft.identity import digest, digest_files, digest_folder
from eft.sandbox.candidate import describe
from eft.sandbox.client import Sandbox
from eft.sandbox.job import Invalid
from eft.tasks import cpp
from eft.tasks.outside_data import OutsideData
from eft.tasks.task import SUFFIXES, Evaluation, Task, signed_score
from eft.tasks.upstream import Upstream
from eft.tasks.versioning import scoring_files


class Variant(Settings):
    """One task of a family, as task.yaml gives it."""

    params: dict[str, Any] = Field(default_factory=dict)
    best_human: float | None = None
    best_known: float | None = None
    reference: PositiveFloat = 1.0  # the value whose combined_score is 1; on a signed task, a typical size


class Family(Settings):
    """A folder of tasks that share a statement, a starting program and a verifier."""

    folder: Path
    domain: str
    statement: str
    language: Literal["python", "cpp"] = "python"
    entry: Annotated[str, AfterValidator(lambda name: name.removesuffix("()"))] = "main"
    direction: Literal["maximize", "minimize"]
    timeout: PositiveFloat
    signed: bool = False  # its values may be 0 or negative
    timed: bool = False  # its score depends on speed, so it runs alone
    ships: tuple[str, ...] = ()  # files of this folder that go beside the program
    data: OutsideData | None = None
    tasks: dict[str, Variant]

    @classmethod
    def read(cls, folder: Path) -> "Family":
        path = folder / "task.yaml"
        try:
            return cls.model_validate({**yaml.safe_load(path.read_bytes()), "folder": folder.resolve()})
        except ValidationError as error:
            raise UserError(f"{path}: {first_problem(error)}") from None
        except (yaml.YAMLError, TypeError) as error:
            raise UserError(f"{path}: {error}") from None

    def lacks(self, name: str, folders: Mapping[str, Path | None]) -> str | None:
        if self.language == "cpp" and not shutil.which(cpp.COMPILER):
            return f"a C++ compiler ({cpp.COMPILER})"
        return self.data.lacks(folders, self.tasks[name].params) if self.data else None

    def task(self, name: str, variant: Variant, files: Sequence[Path] = (), upstream: Upstream | None = None) -> Task:
        """Build a variant's task.

        `files` are its data, and `upstream` replaces the statement and the starting program.
        """
        if upstream:
            statement = upstream.statement
            program = upstream.program
        else:
            source = self.folder / f"program{SUFFIXES[self.language]}.jinja"
            statement = self._fill("the statement in task.yaml", self.statement, variant, files)
            program = self._fill(source.name, source.read_text(encoding="utf-8-sig"), variant, files)
        scorer = _Scorer(self, variant, files, upstream.helpers if upstream else {})
        rules = (self.model_dump(mode="json", exclude={"tasks", "folder", "data"}), variant.params, variant.reference)
        own_files = {*scoring_files(self.folder), *(self.folder / name for name in self.ships)}
        own_files.discard(self.folder / "task.yaml")  # what it says of this task is in `rules`; the others may change
        code = digest_folder(self.folder, own_files)
        data = digest_files(files)
        return Task(
            name=name,
            domain=self.domain,
            statement=statement,
            program=program,
            language=self.language,
            maximize=self.direction == "maximize",
            best_human=variant.best_human,
            best_known=variant.best_known,
            version=digest(rules, statement, program, code, data, scorer.helpers)[:12],
            version_in_format_1=digest(rules, statement, program, migration.family_code_hash(self.folder), data)[:12],
            evaluate=scorer.evaluate,
            timed=self.timed,
        )

    def _fill(self, where: str, text: str, variant: Variant, files: Sequence[Path]) -> str:
        try:
            return str(Template(text, undefined=StrictUndefined).render(variant.params, files=files)).strip()
        except TemplateError as error:
            line = f", line {error.lineno}" if isinstance(error, TemplateSyntaxError) else ""
            raise UserError(f"{self.folder}, {where}{line}: {error}") from None


@dataclass(frozen=True)
class _Scorer:
    """Gets a value from the family's verifier.py, given the candidate's answer, or from its judge.py."""

    family: Family
    variant: Variant
    files: Sequence[Path]
    helpers: Mapping[str, str]

    @cached_property
    def verifier(self) -> Mapping[str, Any]:
        path = self.family.folder / "verifier.py"
        if self.judge:
            return {}
        with self._blaming_verifier():
            functions = runpy.run_path(str(path))
        if "verify" not in functions:
            raise UserError(f"{path} must define verify(answer, **params)")
        return functions

    @contextmanager
    def _blaming_verifier(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise UserError(f"{self.family.folder / 'verifier.py'}: {describe(error, 'verifier.py')}") from None

    @property
    def judge(self) -> Path | None:
        path = self.family.folder / "judge.py"
        return path if path.exists() else None

    @property
    def params(self) -> dict[str, Any]:
        return self.variant.params | ({"files": self.files} if self.family.data else {})

    @cached_property
    def arguments(self) -> Sequence[Any]:
        return [self.params] if self.judge else self._ask("inputs", ())

    @cached_property
    def beside_program(self) -> dict[str, str]:
        shipped = {name: (self.family.folder / name).read_text(encoding="utf-8") for name in self.family.ships}
        return {**shipped, **self.helpers, **self._ask("modules", {})}

    def _ask(self, function: str, otherwise: Any) -> Any:
        if function not in self.verifier:
            return otherwise
        with self._blaming_verifier():
            return self.verifier[function](**self.params)

    async def evaluate(self, code: str, sandbox: Sandbox) -> Evaluation:
        family = self.family
        verifier = self.verifier
        files = self.beside_program | {f"program{SUFFIXES[family.language]}": code}
        outcome = await sandbox.call(files, family.entry, family.timeout, self.arguments, self.judge, family.timed)
        if outcome.error is not None:
            return Evaluation.invalid(outcome.error, outcome.timed_out, outcome.output)
        try:
            with np.errstate(all="ignore"):
                value = float(outcome.value if self.judge else verifier["verify"](outcome.value, **self.params))
                drawing = verifier["draw"](outcome.value) if "draw" in verifier else None
        except Exception as error:  # a verifier need not foresee every shape of answer
            reason = describe(error, "verifier.py")
            return Evaluation.invalid(reason if isinstance(error, Invalid) else f"the verifier raised {reason}")
        return Evaluation.valid(value, self._score(value), drawing)

    def _score(self, value: float) -> float:
        ratio = value / self.variant.reference
        maximize = self.family.direction == "maximize"
        if self.family.signed:
            return signed_score(ratio if maximize else -ratio)
        if math.isfinite(ratio) and (ratio < 0 or (ratio == 0 and not maximize)):
            raise UserError(f"a program's value is {value:g}; set `signed: true` in {self.family.folder / 'task.yaml'}")
        return ratio if maximize else 1 / ratio
