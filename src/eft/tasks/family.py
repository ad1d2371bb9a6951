"""Loads a family of tasks from a folder in our layout. docs/tasks.md describes it."""

import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from jinja2 import StrictUndefined, Template, TemplateError, TemplateSyntaxError
from pydantic import AfterValidator, Field, PositiveFloat, StringConstraints, ValidationError

from eft import migration
from eft.config import Settings, TaskSources, one_or_many
from eft.errors import UserError, first_problem
from eft.identity import digest, digest_files, digest_folder
from eft.sandbox.job import SCRATCH_VARIABLES, Access
from eft.tasks import cpp
from eft.tasks.interpreter import Interpreter, find_interpreter
from eft.tasks.outside_data import OutsideData
from eft.tasks.scorer import Scorer
from eft.tasks.starts import StartingPoint, paper_starts
from eft.tasks.task import SUFFIXES, Task
from eft.tasks.upstream import Upstream
from eft.tasks.versioning import files_to_send, scoring_files

_CATALOG = Path(__file__).resolve().with_name("catalog")
# Where things are, and the other tasks, are no part of a task's version. The content that it uses is.
_NOT_RULES = {"tasks", "folder", "data", "python", "readable", "environment"}
_VariableName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z_]\w*$")]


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
    timed: bool = False  # its score depends on speed, so it gets a core to itself
    ships: Annotated[
        tuple[str, ...], one_or_many
    ] = ()  # files and subfolders of this folder that go beside the program
    python: str | None = None  # the interpreter of its programs, unless `python=` names one
    readable: Annotated[tuple[str, ...], one_or_many] = ()  # further paths that its programs may read
    environment: dict[_VariableName, str | None] = Field(default_factory=dict)  # None takes the user's value
    data: OutsideData | None = None
    tasks: dict[str, Variant]

    @classmethod
    def read(cls, folder: Path) -> "Family":
        path = folder / "task.yaml"
        try:
            family = cls.model_validate({**yaml.safe_load(path.read_bytes()), "folder": folder.resolve()})
        except ValidationError as error:
            raise UserError(f"{path}: {first_problem(error)}") from None
        except (yaml.YAMLError, TypeError) as error:
            raise UserError(f"{path}: {error}") from None
        if family.python and family.language != "python":
            raise UserError(f"{path}: python has no effect, since the language is {family.language}")
        return family

    @property
    def is_built_in(self) -> bool:
        return self.folder.parent == _CATALOG

    def lacks(self, name: str, folders: Mapping[str, Path | None]) -> str | None:
        if self.language == "cpp" and not shutil.which(cpp.COMPILER):
            return f"a C++ compiler ({cpp.COMPILER})"
        return self.data.lacks(folders, self.tasks[name].params) if self.data else None

    def task(
        self,
        name: str,
        variant: Variant,
        files: Sequence[Path] = (),
        upstream: Upstream | None = None,
        sources: TaskSources | None = None,
    ) -> Task:
        """Build a variant's task.

        `files` are its data, and `upstream` replaces the statement and the starting program. `sources` has the
        user's `start=` and `python=`; without it the task is just as this folder gives it.
        """
        if upstream:
            start = StartingPoint("upstream", upstream.statement, upstream.program, upstream.helpers)
        else:
            start = self._starting_point(name, variant, files, sources)
        takes_python = self.language == "python" and not self.is_built_in
        interpreter = self._interpreter(sources.python if sources else None) if takes_python else None
        access = Access(self._readable_paths(), self._variables(), interpreter.path if interpreter else None)
        shipped = self._shipped_files()
        family = self.model_copy(update={"timeout": start.timeout or self.timeout})
        from_user = tuple(name for name, value in self.environment.items() if value is None)
        for_a_cluster = replace(access, from_user=from_user, judge_reads=self._judge_reads(files))
        scorer = Scorer(family, variant, files, shipped, start.program, start.helpers, for_a_cluster)

        rules = (family.model_dump(mode="json", exclude=_NOT_RULES), variant.params, variant.reference)
        own_files = {*scoring_files(self.folder), *shipped}
        own_files.discard(self.folder / "task.yaml")  # what it says of this task is in `rules`; the others may change
        code = digest_folder(self.folder, own_files)
        data = digest_files(files)
        parts = [rules, start.statement, start.program, code, data, start.helpers]
        if access != Access():
            parts.append(self._digest_access(access, interpreter))
        parts_in_format_1 = (rules, start.statement, start.program, *migration.family_hashes(self.folder, files, data))
        return Task(
            name=name,
            domain=self.domain,
            statement=start.statement,
            program=start.program,
            language=self.language,
            maximize=self.direction == "maximize",
            best_human=variant.best_human,
            best_known=variant.best_known,
            version=digest(*parts)[:12],
            version_in_format_1=digest(*parts_in_format_1)[:12],
            evaluate=scorer.evaluate,
            start=start.name,
            takes_python=takes_python,
            timeout=family.timeout,
            timed=self.timed,
        )

    def _starting_point(
        self, name: str, variant: Variant, files: Sequence[Path], sources: TaskSources | None
    ) -> StartingPoint:
        source = self.folder / f"program{SUFFIXES[self.language]}.jinja"
        if not source.is_file():
            raise UserError(f"{self.folder} lacks its starting program, {source.name}")
        statement = self._fill("the statement in task.yaml", self.statement, variant, files)
        program = self._fill(source.name, source.read_text(encoding="utf-8-sig"), variant, files)
        if not (sources and self.is_built_in and name in paper_starts()):
            return StartingPoint(None, statement, program)
        short = StartingPoint("short", statement, program)
        return short if sources.start == "short" else paper_starts()[name].in_place_of(short, variant.params, files)

    def _fill(self, where: str, text: str, variant: Variant, files: Sequence[Path]) -> str:
        try:
            return str(Template(text, undefined=StrictUndefined).render(variant.params, files=files)).strip()
        except TemplateError as error:
            line = f", line {error.lineno}" if isinstance(error, TemplateSyntaxError) else ""
            raise UserError(f"{self.folder}, {where}{line}: {error}") from None

    def _interpreter(self, users_choice: str | None) -> Interpreter | None:
        if users_choice:
            return find_interpreter(users_choice)
        if self.python:
            return find_interpreter(str(self._existing("python", self.python)) if "/" in self.python else self.python)
        return None

    def _shipped_files(self) -> list[Path]:
        files = []
        for name in self.ships:
            path = self._existing("ships", name)
            if ".." in path.parts or not path.is_relative_to(self.folder):
                raise UserError(f"{self.folder / 'task.yaml'}: ships names {name}, outside the folder; use readable")
            files += _files_at(path)
        return files

    def _judge_reads(self, files: Sequence[Path]) -> tuple[Path, ...]:
        """A verifier's files are not among them: it runs in the command's own process."""
        if not (self.folder / "judge.py").exists():
            return ()
        own = [] if self.is_built_in else files_to_send(self.folder)
        return (*own, *files, *(self.data.found_near(files) if self.data else ()))

    def _readable_paths(self) -> tuple[Path, ...]:
        return tuple(self._existing("readable", name).resolve() for name in self.readable)

    def _existing(self, key: str, name: str) -> Path:
        """A path in task.yaml, where a relative one starts from the folder."""
        path = self.folder / Path(name).expanduser()
        if not path.exists():
            raise UserError(f"{self.folder / 'task.yaml'}: {key} names {name}, which does not exist")
        return path

    def _variables(self) -> dict[str, str]:
        for name, value in self.environment.items():
            if name in SCRATCH_VARIABLES:
                raise UserError(f"{self.folder / 'task.yaml'}: {name} is always the program's scratch folder")
            if value is None and name not in os.environ:
                raise UserError(f"{self.folder / 'task.yaml'} takes the variable {name} from you, and it is not set")
        return {name: os.environ[name] if value is None else value for name, value in self.environment.items()}

    def _digest_access(self, access: Access, interpreter: Interpreter | None) -> str:
        """The user's own variables count by name alone: they may be keys, or say where something is."""
        contents = [digest_folder(path, _files_at(path)) for path in access.readable]
        return digest(contents, self.environment, interpreter.packages if interpreter else None)


def _files_at(path: Path) -> list[Path]:
    if path.is_dir():
        return sorted(scoring_files(path))
    return [path] if path.is_file() else []
