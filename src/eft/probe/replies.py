"""What `eft show run=` prints of a probe, running or finished: its state, one task's replies, or one reply."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from eft.errors import UserError
from eft.records import Transition
from eft.runs import MANIFEST, read_json
from eft.search.failures import failure_reason
from eft.search.journal import TRANSITIONS, count_attempts, read_attempt, read_transitions
from eft.search.status import as_value
from eft.search.viewer import Part, show_parts
from eft.tasks.task import Evaluation
from eft.terminal import say, show_table

_OUTCOMES = ("imp", "nc", "reg", "invalid")


def show_state(out: Path) -> None:
    """A row for each task."""
    rows = []
    for task in _tasks(out):
        journals = _journals(out, task)
        replies = [(each.outcome, failure_reason(each)) for path in journals for each in read_transitions(path)]
        outcomes = Counter(outcome for outcome, _ in replies)
        failures = Counter(reason for _, reason in replies if reason)
        top_failure = max(failures, key=failures.__getitem__, default="")
        rows.append([task, len(journals), len(replies), *(outcomes[name] for name in _OUTCOMES), top_failure])
    say(f"eft probe: {'finished' if read_json(out / MANIFEST)['finished'] else 'unfinished'}.")
    show_table(["task", "prompts", "replies", "Imp", "NC", "Reg", "invalid", "top failure"], rows)


def show_replies(out: Path, task: str | None, prompt: str | None) -> None:
    """A row for each reply of a task, or of one of its prompts."""
    rows = []
    for journal in _chosen_journals(out, task, prompt):
        for each in read_transitions(journal):
            values = [as_value(side.value) for side in (Evaluation(each.parent_metrics), Evaluation.of_child(each))]
            rows.append([journal.parent.name, each.id, each.outcome, *values, failure_reason(each) or ""])
    show_table(["prompt", "attempt", "outcome", "parent's value", "value", "failure"], rows)


def show_reply(out: Path, task: str | None, prompt: str | None, attempt: int | str, parts: Sequence[Part]) -> None:
    """Some parts of one reply. The best is the largest gain among those of the prompt, or else of the task."""
    journals = _chosen_journals(out, task, prompt)
    if not isinstance(attempt, int):
        show_parts(_largest_gain(journals), parts)
        return
    if len(journals) > 1:
        raise UserError(f"set prompt= to one of those that task= lists, such as {journals[0].parent.name}")
    transition = read_attempt(journals[0], attempt)
    if transition is None:
        raise UserError(f"attempt={attempt}: {journals[0]} has {count_attempts(journals[0])} attempts")
    show_parts(transition, parts)


def _largest_gain(journals: Sequence[Path]) -> Transition:
    improved = (each for path in journals for each in read_transitions(path) if each.outcome == "imp")
    best = max(improved, key=lambda each: each.delta or 0, default=None)
    if best is None:
        raise UserError("attempt=best: none of these replies improved on its parent")
    return best


def _tasks(out: Path) -> list[str]:
    """The tasks that have a scored reply."""
    if probes := sorted(path.parent for path in out.glob(f"*/{MANIFEST}")):
        raise UserError(f"{out} has a probe for each checkpoint; set run= to one of those, such as {probes[-1]}")
    return sorted({path.parents[1].name for path in out.glob(f"*/*/{TRANSITIONS}")})


def _journals(out: Path, task: str) -> list[Path]:
    return sorted((out / task).glob(f"*/{TRANSITIONS}"))


def _chosen_journals(out: Path, task: str | None, prompt: str | None) -> list[Path]:
    """That of a prompt, or all of a task's. The task need not be named if the probe has no other."""
    tasks = _tasks(out)
    if not tasks:
        raise UserError(f"no reply in {out} has been scored yet")
    if task not in tasks and (task or (len(tasks) > 1 and not prompt)):
        raise UserError(f"set task= to a task that {out} has probed, such as {', '.join(tasks[:10])}")
    journals = [path for name in tasks if task in (None, name) for path in _journals(out, name)]
    chosen = [path for path in journals if prompt in (None, path.parent.name)]
    if not chosen:
        raise UserError(f"prompt={prompt} is none of those that task= lists, such as {journals[0].parent.name}")
    return chosen
