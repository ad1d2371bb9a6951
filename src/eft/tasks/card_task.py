"""A task that a card describes and its folder's own evaluator scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from eft.config import Objective, TaskSources
from eft.identity import digest, digest_folder
from eft.records import is_broken, timed_out
from eft.sandbox.client import Sandbox
from eft.sandbox.job import ADAPTER, Access, Outcome
from eft.tasks.card import CARD, Card
from eft.tasks.interpreter import find_interpreter
from eft.tasks.task import Evaluation, Task
from eft.tasks.upstream import Upstream, read_evaluation
from eft.tasks.upstream_judge import hidden_files, shown_files
from eft.tasks.versioning import scoring_files

_TIMED_BENCHMARKS = ("AlgoTune", "GPU-MODE")
_FAILED = ("exec_error", "invalid")  # as an evaluator's `status`
_ABOUT_AN_ERROR = ("error", "error_message", "exception")  # names of artifacts


def card_task(name: str, card: Card, sources: TaskSources, data: Access, data_files: Sequence[Path]) -> Task:
    """`data` lets the evaluator find and read `data_files`, which are outside its folder."""
    upstream = Upstream.of_card(card)
    objective = _objective(card, sources)
    interpreter = find_interpreter(sources.python) if sources.python else None
    # A card may hold the answer, as those of symbolic regression do.
    shown = [path for path in shown_files(card.folder) if path.name not in (CARD, "__pycache__")]
    access = replace(
        data,
        readable=(*shown, *data.readable),
        python=interpreter.path if interpreter else None,
        hidden=hidden_files(card.folder),
        gpu=bool(card.constraint.gpu),
    )
    timed = card.organization in _TIMED_BENCHMARKS
    scorer = _CardScorer(upstream, card.evaluator.relative_to(card.folder), shown, access, objective, timed)
    version = digest(
        digest_folder(card.folder, scoring_files(card.folder)),
        [digest_folder(path.parent, [path]) for path in data_files],
        interpreter.packages if interpreter else None,
        objective.model_dump(),
    )[:12]
    return Task(
        name=name,
        domain=card.domain,
        statement=upstream.statement,
        program=upstream.program,
        language=upstream.language,
        maximize=objective.direction != "minimize",
        best_human=None,
        best_known=None,  # a card's record is seldom in the units of its score
        version=version,
        version_in_format_1=version,
        evaluate=scorer.evaluate,
        third_party=True,
        timed=timed,
        timeout=card.timeout,
    )


def _objective(card: Card, sources: TaskSources) -> Objective:
    if sources.metric:
        return Objective(metric=sources.metric, direction=sources.direction)
    return Objective(metric=card.objective.name, direction=card.objective.direction)


@cache
def _runner() -> str:
    return Path(__file__).with_name("card_runner.py").read_text(encoding="utf-8")


@dataclass(frozen=True)
class _CardScorer:
    """Runs the evaluator as a candidate runs: in a confined fork that has NumPy and SciPy loaded already."""

    upstream: Upstream
    evaluator: Path  # within the folder
    shown: Sequence[Path]
    access: Access
    objective: Objective
    timed: bool

    async def evaluate(self, code: str, sandbox: Sandbox) -> Evaluation:
        outcome = await self._call(code, sandbox, self.timed)
        if not self.timed and outcome.starved and outcome.error is None and timed_out(outcome.value[0]):
            outcome = await self._call(code, sandbox, timed=True)  # the evaluator's own limit goes by the wall clock
        return read_evaluation(outcome, self.objective, is_start=code == self.upstream.program)

    async def _call(self, code: str, sandbox: Sandbox, timed: bool) -> Outcome:
        program = f"task/program{self.upstream.suffix}"
        files = {ADAPTER: _runner(), program: code}
        arguments = [program, str(self.evaluator), [str(path) for path in self.shown]]
        outcome = await sandbox.call(files, "run", self.upstream.timeout, arguments, timed=timed, access=self.access)
        if outcome.error is not None:
            return outcome
        match outcome.value:
            case [dict() as metrics, dict() as artifacts]:
                return replace(outcome, value=[_with_the_error(metrics, artifacts), artifacts])
        return replace(outcome, error="the evaluator gave no metrics")


def _with_the_error(metrics: Mapping[str, Any], artifacts: Mapping[str, Any]) -> Mapping[str, Any]:
    """The metrics, with the reason as `error` if the program failed. These evaluators have several ways to say so."""
    failed = (
        is_broken(metrics)
        or metrics.get("validity") == -1
        or metrics.get("status") in _FAILED
        or "failure_stage" in metrics
        or (metrics.get("combined_score") == 0 and any(name in artifacts for name in _ABOUT_AN_ERROR))
    )
    if not failed:
        return metrics
    reasons = (metrics.get("error"), artifacts.get("text_feedback"), *map(artifacts.get, _ABOUT_AN_ERROR))
    return {**metrics, "error": next((each for each in reasons if each and isinstance(each, str)), "it is invalid")}
