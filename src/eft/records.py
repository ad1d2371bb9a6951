"""The transition: what every search writes and every importer yields, and how it is labelled."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import TypeAdapter

Label = Literal["imp", "nc", "reg", "unscored"]
Metrics = Mapping[str, Any]

JOURNAL_FORMAT = 1

# Metrics that public evaluators set to 0 or false for a program that did not work.
_SUCCESS_FLAGS = ("validity", "valid", "correct", "correctness", "runs_successfully", "compile_success")


@dataclass(frozen=True)
class Reply:
    content: str
    reasoning: str = ""
    finish_reason: str | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


@dataclass(frozen=True)
class Transition:
    """One attempt: the prompt (I, parent, H, F), the reply, and the evaluations of parent and child."""

    task: str
    run: str
    scaffold: str
    id: str
    system: str
    user: str
    reply: Reply
    parent_code: str | None
    child_code: str | None
    parent_metrics: Metrics
    child_metrics: Metrics
    parent_id: str | None = None
    iteration: int | None = None
    domain: str | None = None
    error: str | None = None  # why the reply gave no child
    feedback: Mapping[str, str] = field(default_factory=dict)  # what the child's evaluation said
    drawing: Mapping[str, Any] | None = None  # the child's solution, where it suits a picture

    def to_json(self) -> str:
        return json.dumps({"eft_transition": JOURNAL_FORMAT, **vars(self), "reply": vars(self.reply)})

    @classmethod
    def from_dict(cls, row: Mapping[str, Any]) -> "Transition":
        if row["eft_transition"] != JOURNAL_FORMAT:
            raise ValueError(f"journal format {row['eft_transition']} needs a newer eft")
        return _TRANSITION.validate_python(row)

    @property
    def unchanged(self) -> bool:
        """Whether the child is the parent, apart from line endings and trailing space."""
        if self.parent_code is None or self.child_code is None:
            return False
        pairs = (self.parent_code.strip().splitlines(), self.child_code.strip().splitlines())
        return len(pairs[0]) == len(pairs[1]) and all(a.rstrip() == b.rstrip() for a, b in zip(*pairs, strict=True))

    @property
    def delta(self) -> float | None:
        """score(child) − score(parent), or None unless both are finite and on one scale."""
        parent, child = score(self.parent_metrics), score(self.child_metrics)
        same_scale = ("combined_score" in self.parent_metrics) == ("combined_score" in self.child_metrics)
        if parent is None or child is None or not same_scale:
            return None
        return child - parent if math.isfinite(parent) and math.isfinite(child) else None

    def label(self, min_improvement: float = 0.0) -> Label:
        """Imp, NC or Reg. A change of at most `min_improvement` either way is noise, so NC."""
        if self.unchanged:
            return "nc"
        delta = self.delta
        if delta is None:
            return "unscored"
        # Where working programs score below zero, a broken parent's 0 is a placeholder and not a better score.
        if delta < 0 and is_broken(self.parent_metrics) and not is_broken(self.child_metrics):
            return "imp" if score(self.parent_metrics) == 0 else "reg"
        if abs(delta) <= min_improvement:
            return "nc"
        return "imp" if delta > 0 else "reg"


_TRANSITION = TypeAdapter(Transition)


def score(metrics: Metrics) -> float | None:
    """`combined_score`, or else the mean of the numeric metrics, as OpenEvolve ranks programs."""
    if "combined_score" in metrics:
        try:
            return float(metrics["combined_score"])
        except (TypeError, ValueError, OverflowError):
            return None
    numbers = _numbers(metrics)
    return None if not numbers or _is_crash(metrics) else sum(numbers.values()) / len(numbers)


def timed_out(metrics: Metrics) -> bool:
    error = metrics.get("error")
    said_so = isinstance(error, str) and any(word in error.lower() for word in ("timeout", "timed out"))
    return said_so or metrics.get("timeout") == 1


def is_broken(metrics: Metrics) -> bool:
    """Whether the program failed. A numeric `error` beside other metrics is a measurement, not a failure."""
    error = metrics.get("error")
    return (
        error is True
        or (isinstance(error, str) and error.strip().lower() not in ("", "none"))
        or _is_crash(metrics)
        or timed_out(metrics)
        or any(metrics.get(flag) == 0 for flag in _SUCCESS_FLAGS)
    )


def _numbers(metrics: Metrics) -> dict[str, float]:
    return {key: value for key, value in metrics.items() if type(value) in (int, float)}


def _is_crash(metrics: Metrics) -> bool:
    """OpenEvolve writes `{"error": 0.0}` when the evaluator itself fails."""
    return _numbers(metrics) == {"error": 0}
