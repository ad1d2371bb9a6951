"""The transition: what every search writes and every importer yields, and how it is labelled."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import TypeAdapter

Label = Literal["imp", "nc", "reg", "unscored"]
Metrics = Mapping[str, Any]

JOURNAL_FORMAT = 2
REFUSED = "refused"  # the finish reason where a server would not answer a prompt; the content is then its own words

# Metrics that public evaluators set to 0 or false for a program that did not work.
_SUCCESS_FLAGS = ("validity", "valid", "correct", "correctness", "runs_successfully", "compile_success")
# OpenEvolve's cascade sets this to 0 when a stage crashes or times out, and keeps the earlier stages' metrics.
_STAGE_FLAG = re.compile(r"stage\d+_passed")


@dataclass(frozen=True)
class Reply:
    """What the model wrote, and what the server said about it."""

    content: str
    reasoning: str = ""
    finish_reason: str | None = None
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    context: int | None = None  # the most tokens of prompt and reply together, where the server says

    @property
    def refused(self) -> bool:
        """Whether the model never got to answer the prompt."""
        return self.finish_reason in (REFUSED, "prompt_too_long")

    def was_cut_by_the_context(self, max_new_tokens: int) -> bool:
        """Whether it was cut off before it had as many tokens as a reply may have."""
        return self.finish_reason == "length" and 0 < (self.completion_tokens or 0) < max_new_tokens


@dataclass(frozen=True)
class Turn:
    """An earlier exchange of a conversation: what the model was told, and its answer without the reasoning."""

    user: str
    answer: str


def chat_messages(system: str, history: Sequence[Turn], user: str) -> list[dict[str, str]]:
    """A prompt as chat messages. Half an emoji in a quoted error is replaced, since no tokenizer takes it."""
    texts = [("system", system)]
    for turn in history:
        texts += [("user", turn.user), ("assistant", turn.answer)]
    texts.append(("user", user))
    return [{"role": role, "content": text.encode(errors="replace").decode()} for role, text in texts]


def prompt_text(system: str, history: Sequence[Turn], user: str) -> str:
    """All that a prompt says, to measure its size."""
    return "".join([system, *(turn.user + turn.answer for turn in history), user])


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
    score_range: tuple[float, float] | None = None  # the lowest and highest that a noisy child may score
    within_noise: bool = False  # repeated measurements could not tell the child from its parent
    history: tuple[Turn, ...] = ()  # in a conversation, the turns between `system` and `user`
    conversation: str | None = None  # the id of its conversation's first transition, within the run

    @property
    def messages(self) -> list[dict[str, str]]:
        return chat_messages(self.system, self.history, self.user)

    def to_json(self) -> str:
        return json.dumps({"eft_transition": JOURNAL_FORMAT, **vars(self)}, default=vars)

    @classmethod
    def from_dict(cls, row: Mapping[str, Any]) -> "Transition":
        if row["eft_transition"] not in range(1, JOURNAL_FORMAT + 1):
            raise ValueError(f"journal format {row['eft_transition']} needs a newer eft")
        return _TRANSITION.validate_python(row)

    @property
    def unchanged(self) -> bool:
        """Whether the child is the parent, apart from line endings and trailing space."""
        if self.parent_code is None or self.child_code is None:
            return False
        parent = self.parent_code.strip().splitlines()
        child = self.child_code.strip().splitlines()
        return len(parent) == len(child) and all(a.rstrip() == b.rstrip() for a, b in zip(parent, child, strict=True))

    @property
    def delta(self) -> float | None:
        """score(child) − score(parent), or None unless both are finite and on one scale."""
        parent = score(self.parent_metrics)
        child = score(self.child_metrics)
        if parent is None or child is None:
            return None
        same_scale = objectives(self.parent_metrics) == objectives(self.child_metrics)
        return child - parent if same_scale and math.isfinite(parent) and math.isfinite(child) else None

    def label(self, min_improvement: float = 0.0) -> Label:
        """Imp, NC or Reg. A change of at most `min_improvement` either way is noise, so NC."""
        if self.within_noise or self.unchanged:
            return "nc"
        parent_broken = is_broken(self.parent_metrics)
        child_broken = is_broken(self.child_metrics)
        child_score = score(self.child_metrics)
        if parent_broken and not child_broken and child_score is not None and math.isfinite(child_score):
            return "imp"
        if child_broken and not child_score:  # its 0 is a placeholder, on any scale
            return "nc" if parent_broken else "reg"
        delta = self.delta
        if delta is None:
            return "unscored"
        return label_of_change(delta, min_improvement)

    @property
    def outcome(self) -> str:
        """As one of our searches counts it: its label, or "invalid" if there is no working child."""
        return "invalid" if not self.child_metrics or is_broken(self.child_metrics) else self.label()


_TRANSITION = TypeAdapter(Transition)


def label_of_change(change: float, min_improvement: float) -> Label:
    if abs(change) <= min_improvement:
        return "nc"
    return "imp" if change > 0 else "reg"


def objectives(metrics: Metrics) -> list[str]:
    """The metrics that might be the score: `combined_score`, or else every number that is not a flag."""
    if "combined_score" in metrics:
        return ["combined_score"]
    flags = (*_SUCCESS_FLAGS, "timeout")
    return [name for name in _numbers(metrics) if name not in flags and not _STAGE_FLAG.fullmatch(name)]


def score(metrics: Metrics) -> float | None:
    """`combined_score`, or else the only metric. Of several, none is guessed to be the objective."""
    names = objectives(metrics)
    if len(names) != 1 or _is_crash(metrics):
        return None
    try:
        return float(metrics[names[0]])
    except (TypeError, ValueError, OverflowError):
        return None


def scored_by(metrics: Metrics, metric: str, maximize: bool) -> Metrics:
    """These metrics, with the user's choice as `combined_score`. It is null where they lack that metric.

    `a.b` names a nested metric, and `mean` is OpenEvolve's mean of all the numbers.
    """
    value: Any = metrics
    for part in [metric] if metric in metrics else metric.split("."):
        value = value.get(part) if isinstance(value, Mapping) else None
    if value is None and metric == "mean" and (numbers := _numbers(metrics)):
        value = metrics.get("combined_score", sum(numbers.values()) / len(numbers))
    if _is_crash(metrics):
        return metrics
    if type(value) not in (int, float):
        return {**metrics, "combined_score": None}
    return {**metrics, "combined_score": value if maximize else -value}


def failure_score(lowest: float) -> float:
    """A score for a program that fails, given the lowest of those that work: 0, unless that could tie or win."""
    return 0.0 if lowest > 0 else 2 * lowest - 1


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
    """Whether the evaluator itself failed. OpenEvolve then writes `{"error": 0.0}`, or flags the cascade's stage."""
    stage_failed = any(value == 0 and _STAGE_FLAG.fullmatch(name) for name, value in metrics.items())
    return stage_failed or _numbers(metrics) == {"error": 0}
