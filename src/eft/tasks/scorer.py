"""Runs a program on a task in our layout, and turns its answer into a score."""

import math
import runpy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from eft.errors import UserError
from eft.sandbox.candidate import describe
from eft.sandbox.client import Sandbox
from eft.sandbox.job import Access, Invalid, Outcome
from eft.tasks.task import SUFFIXES, Evaluation, signed_score

if TYPE_CHECKING:
    from eft.tasks.family import Family, Variant

_COMPILED_JUDGE = Path(__file__).with_name("compiled_judge.py")
_LEAST_INVERTED = 1e-30  # of the ratios of a value to the reference
_COMPILING_SECONDS = 150  # allowed on top of the runs; a little more than the compiler gets


@dataclass(frozen=True)
class Scorer:
    """Gets a value from the family's verifier.py, given the candidate's answer, or from its judge.py."""

    family: "Family"
    variant: "Variant"
    files: Sequence[Path]  # other people's data, for the verifier or the judge
    shipped: Sequence[Path]  # the family's own files that go beside the program
    start: str  # the starting program
    helpers: Mapping[str, str]  # modules that the starting program brings with it
    access: Access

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
    def beside_program(self) -> dict[str, str | bytes]:
        shipped = {str(path.relative_to(self.family.folder)): _content(path) for path in self.shipped}
        return {**shipped, **self.helpers, **self._ask("modules", {})}

    def _ask(self, function: str, otherwise: Any) -> Any:
        if function not in self.verifier:
            return otherwise
        with self._blaming_verifier():
            return self.verifier[function](**self.params)

    async def evaluate(self, code: str, sandbox: Sandbox) -> Evaluation:
        verifier = self.verifier
        outcome = await self._run(code, sandbox)
        if outcome.error is not None:
            return Evaluation.invalid(outcome.error, outcome.timed_out, outcome.output)
        try:
            with np.errstate(all="ignore"):
                value = float(outcome.value if self.judge else verifier["verify"](outcome.value, **self.params))
                drawing = verifier["draw"](outcome.value) if "draw" in verifier else None
        except Exception as error:  # a verifier need not foresee every shape of answer
            reason = describe(error, "verifier.py")
            return Evaluation.invalid(reason if isinstance(error, Invalid) else f"the verifier raised {reason}")
        if code == self.start:
            self._require_signed_for(value)
        return Evaluation.valid(value, self._score(value), drawing)

    async def _run(self, code: str, sandbox: Sandbox) -> Outcome:
        family = self.family
        files = self.beside_program | {f"program{SUFFIXES[family.language]}": code}
        if family.language == "cpp" and not self.judge:
            return await self._run_compiled(files, sandbox)
        return await sandbox.call(
            files, family.entry, family.timeout, self.arguments, self.judge, family.timed, self.access
        )

    async def _run_compiled(self, files: Mapping[str, str | bytes], sandbox: Sandbox) -> Outcome:
        """The value is the output of each case that `inputs` gives, or without it, that of one run with no input."""
        has_cases = "inputs" in self.verifier
        cases = self.arguments if has_cases else [""]
        if not (isinstance(cases, list | tuple) and cases and all(isinstance(case, str) for case in cases)):
            path = self.family.folder / "verifier.py"
            raise UserError(f"{path}: for a C++ program, inputs() must return a list of texts, one for each run")
        seconds = self.family.timeout
        params = {"cases": cases, "seconds": seconds}
        in_all = _COMPILING_SECONDS + len(cases) * seconds
        outcome = await sandbox.call(files, "", in_all, [params], _COMPILED_JUDGE, self.family.timed, self.access)
        if has_cases or outcome.error is not None:
            return outcome
        return replace(outcome, value=outcome.value[0])

    def _score(self, value: float) -> float:
        ratio = value / self.variant.reference
        maximize = self.family.direction == "maximize"
        if self.family.signed:
            return signed_score(ratio if maximize else -ratio)
        if maximize:
            return ratio
        if ratio < _LEAST_INVERTED:  # the score goes on along its tangent, so that 0 and less still rank first
            return (2 - ratio / _LEAST_INVERTED) / _LEAST_INVERTED
        return 1 / ratio

    def _require_signed_for(self, start_value: float) -> None:
        """A start at 0 or below gets unwieldy scores without `signed`, and nothing is lost yet by saying so."""
        family = self.family
        needs_it = start_value < 0 or (start_value == 0 and family.direction != "maximize")
        if needs_it and math.isfinite(start_value) and not family.signed:
            path = family.folder / "task.yaml"
            raise UserError(f"the starting program's value is {start_value:g}; set `signed: true` in {path}")


def _content(path: Path) -> str | bytes:
    """Text without a BOM and with plain line ends, however it was saved. Anything else byte for byte."""
    content = path.read_bytes()
    if b"\0" in content:
        return content
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        return content
