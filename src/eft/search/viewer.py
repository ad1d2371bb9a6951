"""What `eft show run=` prints: a run's state, one task's attempts, or one attempt. It takes no lock."""

import difflib
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from eft.config.search import seed_numbers
from eft.errors import UserError
from eft.records import Transition
from eft.runs import read_manifest
from eft.search.failures import failure_reason, failure_text
from eft.search.journal import (
    TRANSITIONS,
    begun_searches,
    count_attempts,
    read_attempt,
    read_transitions,
    search_folder,
)
from eft.search.progress import SearchState, read_outline, read_results, read_states
from eft.search.results import SEARCHING_STAGES, ResultsFile, SearchResult
from eft.search.status import as_value, describe, task_statuses
from eft.tasks.task import Evaluation
from eft.terminal import duration, say, show_table

Part = Literal["prompt", "reply", "diff", "error", "program"]


def show_run(out: Path) -> None:
    """A row for each task."""
    manifest = _manifest_of(out)
    settings = manifest["config"]
    if manifest["finished"]:
        saved = ResultsFile.read(out)
        states = [SearchState(_with_failures(out, result)) for result in saved.results]
        condition = "finished"
    else:
        saved = read_outline(out)
        states = read_states(out)
        latest = max((state.saved_at or 0 for state in states), default=0)
        news = (
            f"the latest attempt ended {duration(max(time.time() - latest, 0))} ago"
            if latest
            else "no attempt has ended"
        )
        condition = f"unfinished, and {news}"
    statuses = task_statuses(saved.tasks, states, len(seed_numbers(settings["seeds"])), settings["iterations"])
    if manifest["finished"]:  # a policy search ends when its episodes are spent
        statuses = [replace(status, planned=status.outcomes.total, seconds_left=None) for status in statuses]
    details = describe(statuses)
    made = sum(status.outcomes.total for status in statuses)
    say(f"eft {manifest['stage']} of {saved.model.name}: {condition}.")
    say(f"{made:,} of {sum(status.planned for status in statuses):,} attempts, {details.note}.")
    details.show_table()


def show_attempts(out: Path, task: str | None, seed: int | None) -> None:
    """A row for each attempt of a task, or of one of its seeds."""
    rows = []
    for name, number in _searches(out, task, seed):
        for each in read_transitions(search_folder(out, name, number) / TRANSITIONS):
            value = as_value(Evaluation.of_child(each).value)
            rows.append([number, each.id, each.parent_id, each.outcome, value, failure_reason(each) or ""])
    show_table(["seed", "attempt", "parent", "outcome", "value", "failure"], rows)


def show_attempt(out: Path, task: str | None, seed: int | None, attempt: int | str, parts: Sequence[Part]) -> None:
    """Some parts of one attempt."""
    searches = _searches(out, task, seed)
    if len(searches) > 1:
        raise UserError(f"set seed= to one of {', '.join(str(number) for _, number in searches)}")
    journal = search_folder(out, *searches[0]) / TRANSITIONS
    transition = read_attempt(journal, attempt if isinstance(attempt, int) else _best_attempt(out, *searches[0]))
    if transition is None:
        raise UserError(f"attempt={attempt}: {journal} has {count_attempts(journal)} attempts")
    show_parts(transition, parts)


def show_parts(transition: Transition, parts: Sequence[Part]) -> None:
    """A single part is printed bare, so that it can be sent to a file."""
    if len(parts) == 1:
        say(_text_of(transition, parts[0]))
        return
    say(_headline(transition))
    for part in parts:
        say(f"\n━━ {part} ━━\n{_text_of(transition, part) or '(none)'}")


def _manifest_of(out: Path) -> Mapping[str, Any]:
    manifest = read_manifest(out)
    if manifest is None or manifest["stage"] not in SEARCHING_STAGES:
        stages = ", ".join(f"`eft {stage}`" for stage in (*SEARCHING_STAGES, "probe"))
        raise UserError(f"run={out} holds no search that has started; it takes the out= of {stages}")
    return manifest


def _with_failures(out: Path, result: SearchResult) -> SearchResult:
    """Older results lack the reasons, which are then counted in the journal."""
    if result.failures or not (result.outcomes and result.outcomes.invalid):
        return result
    transitions = read_transitions(search_folder(out, result.task, result.seed) / TRANSITIONS)
    return replace(result, failures=Counter(filter(None, map(failure_reason, transitions))))


def _searches(out: Path, task: str | None, seed: int | None) -> list[tuple[str, int]]:
    """The searches of one task, which need not be named if the run has no other."""
    _manifest_of(out)
    begun = begun_searches(out)
    tasks = sorted({name for name, _ in begun})
    if not tasks:
        raise UserError(f"no attempt in {out} has ended yet")
    if task is None and len(tasks) == 1:
        task = tasks[0]
    if task not in tasks:
        likely = difflib.get_close_matches(task or "", tasks, n=10, cutoff=0)
        raise UserError(f"set task= to a task that {out} has searched, such as {', '.join(likely)}")
    seeds = [number for name, number in begun if name == task]
    if seed not in (None, *seeds):
        raise UserError(f"seed={seed}: {task} has the seeds {', '.join(map(str, seeds))}")
    return [(task, number) for number in seeds if seed in (None, number)]


def _best_attempt(out: Path, task: str, seed: int) -> int:
    for result in read_results(out).results:
        if (result.task, result.seed) == (task, seed) and result.lineage:
            return result.lineage[-1]
    raise UserError(f"attempt=best: no attempt of {task}, seed {seed} has beaten the starting program")


def _headline(transition: Transition) -> str:
    parent = "the starting program" if transition.parent_id == "0" else f"attempt {transition.parent_id}"
    before = as_value(Evaluation(transition.parent_metrics).value) or "invalid"
    result = failure_reason(transition) or f"{before} → {as_value(Evaluation.of_child(transition).value)}"
    return f"{transition.run}, attempt {transition.id}, from {parent}: {transition.outcome} ({result})"


def _text_of(transition: Transition, part: Part) -> str:
    reply = transition.reply
    match part:
        case "prompt":
            return "\n\n".join(f"[{message['role']}]\n{message['content']}" for message in transition.messages)
        case "reply":
            return f"[reasoning]\n{reply.reasoning}\n\n[answer]\n{reply.content}" if reply.reasoning else reply.content
        case "diff":
            return "\n".join(transition_diff(transition))
        case "error":
            error = failure_text(transition)
            printed = transition.feedback.get("output")
            return f"{error}\n\n[its output]\n{printed}" if error and printed else error or ""
        case "program":
            return transition.child_code or ""


def transition_diff(transition: Transition) -> list[str]:
    """The lines of a unified diff from the parent to the child. There are none where there is no child."""
    if transition.parent_code is None or transition.child_code is None:
        return []
    parent = transition.parent_code.split("\n")
    child = transition.child_code.split("\n")
    return list(difflib.unified_diff(parent, child, "parent", "child", lineterm=""))
