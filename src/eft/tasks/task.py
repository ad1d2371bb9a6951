"""A task, and the evaluation of one program on it."""

import math
import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

from eft.errors import UserError
from eft.records import Transition
from eft.sandbox.client import Sandbox
from eft.tasks.gym.arena import Environment
from eft.terminal import printable

SUFFIXES = {"python": ".py", "cpp": ".cpp"}
StartName = Literal["paper", "short", "upstream"]  # whose statement and starting program a task has


def signed_score(value: float) -> float:
    """Map a value of either sign to a positive score, in order, because an invalid program scores 0. 0 gives 1."""
    return math.exp(min(math.asinh(value), 700))


@dataclass(frozen=True)
class Evaluation:
    """A program's metrics, and the feedback that goes into the next prompt."""

    metrics: Mapping[str, Any]  # OpenEvolve's form: a higher `combined_score` is better
    feedback: Mapping[str, str] = field(default_factory=dict)
    drawing: Mapping[str, Any] | None = None
    score_range: tuple[float, float] | None = None  # the lowest and highest score, if it is not always the same
    within_noise: bool = False  # repeated measurements could not tell the program from its parent

    @classmethod
    def valid(cls, value: float, score: float, drawing: Mapping[str, Any] | None = None) -> "Evaluation":
        if not (math.isfinite(value) and math.isfinite(score)):
            return cls.invalid("the objective is not finite")
        return cls({"value": value, "combined_score": score}, drawing=drawing)

    @classmethod
    def invalid(cls, error: str, timed_out: bool = False, output: str = "") -> "Evaluation":
        metrics = {"combined_score": 0.0, "error": error} | ({"timeout": True} if timed_out else {})
        return cls(metrics, {"error": error} | ({"output": output} if output else {}))

    @classmethod
    def of_child(cls, transition: Transition) -> "Evaluation":
        return cls(transition.child_metrics, transition.feedback, transition.drawing, transition.score_range)

    @property
    def score(self) -> float:
        return float(self.metrics["combined_score"])

    @property
    def value(self) -> float | None:
        """The result in the task's own units, or None if the program is invalid."""
        return None if self.error else self.metrics.get("value", self.metrics.get("combined_score"))

    @property
    def error(self) -> str | None:
        return self.metrics.get("error")

    def beats(self, other: "Evaluation") -> bool:
        if self.value is None or other.value is None:
            return self.value is not None
        return self.score > other.score


@dataclass(frozen=True)
class TaskDescription:
    """The fields of a `Task` that a report needs, as results.json records them."""

    domain: str
    maximize: bool
    best_human: float | None
    best_known: float | None
    version: str
    third_party: bool
    version_in_format_1: str | None = None  # None where `version` is that already
    start: StartName | None = None


@dataclass(frozen=True)
class Task:
    """What a search needs of a task: what to tell the model, where to start, and how to score a program."""

    name: str
    domain: str
    statement: str
    program: str
    language: str
    maximize: bool
    best_human: float | None
    best_known: float | None
    version: str  # a hash of everything that its prompts and scores depend on
    version_in_format_1: str
    evaluate: Callable[[str, Sandbox], Awaitable[Evaluation]]
    third_party: bool = False  # scored by an evaluator that is not ours
    start: StartName | None = None  # None where there is no choice
    takes_python: bool = False  # a task in our layout that runs under the interpreter of `python=`
    timeout: float | None = None  # seconds that one evaluation may take
    timed: bool = False  # its score depends on speed
    environment: Environment | None = None  # for a task whose program is a policy
    mode: Literal["diff", "rewrite"] = "diff"  # unless the search says otherwise
    templates: Path | None = None  # likewise; prompt templates that replace OpenEvolve's

    def __post_init__(self) -> None:
        """Check the name, which becomes a folder inside `out=` and a line in tables."""
        name = self.name
        is_plain = printable(name) == name and not re.search(r"[/\n\t]", name) and 0 < len(name.encode()) <= 200
        if not is_plain or name.startswith(".") or name.endswith(".json"):
            raise UserError(
                f"{name!r} cannot be a task's name, which must do as a folder's: no slash or control character, "
                "no dot at the start, and no .json at the end"
            )

    def describe(self) -> TaskDescription:
        return TaskDescription(**{each.name: getattr(self, each.name) for each in fields(TaskDescription)})
