"""The first pass: reads one log, judges each transition, and sets its text aside on disk.

Only a small entry per transition stays in memory, so memory does not grow with the size of the text.
"""

import math
import pickle
from dataclasses import dataclass, replace
from pathlib import Path

import xxhash

from eft.config import Objective
from eft.data.discovery import FoundLog, formats
from eft.data.entries import Entry
from eft.data.filters import can_be_negative, failure, fault
from eft.data.logs import MAX_RECORD_BYTES, Log
from eft.data.noise import Scores
from eft.data.rules import Rules
from eft.data.spill import Spill, open_spill, sample_texts
from eft.errors import UserError
from eft.lengths import capped
from eft.prompts import SEARCH, current_program, normalise
from eft.records import Metrics, Reply, Transition, is_broken, prompt_text, score, scored_by
from eft.tasks.held_out import Match, RunRecogniser

UNKNOWN_DOMAIN = "unknown"


@dataclass(frozen=True)
class Scan:
    entries: list[Entry]
    matches: dict[str, set[Match]]  # by run: the held-out tasks and relatives that it shows
    run: Path
    content_hash: str
    warnings: list[str]
    advice_on_prompts: str | None
    unread: set[str]  # the ids of programs that were saved with no record of how they were made
    shortest_prompts: dict[str, str]  # by task, and only if `hold_out` names any


def scan(found: FoundLog, spill_path: Path, rules: Rules) -> Scan:
    log = found.log
    content_hash = found.content_hash()  # first, so that a log that grows meanwhile is read again next time
    entries: list[Entry] = []
    metric_names: set[str] = set()
    with open_spill(spill_path) as spill:
        scanner = _Scanner(found, rules, spill)
        for number, transition in enumerate(formats()[log.format].read(log)):
            metric_names.update(transition.child_metrics)
            entries.append(scanner.entry(scored_as_asked(transition, found.objective), number))
    warnings = log.warnings + _about_the_objective(entries, metric_names, found)
    matches = scanner.recogniser.matches()
    prompts = scanner.shortest_prompts
    return Scan(entries, matches, log.run, content_hash, warnings, log.advice_on_prompts, log.unread, prompts)


class _Scanner:
    """Turns the transitions of one log into entries."""

    def __init__(self, found: FoundLog, rules: Rules, spill: Spill) -> None:
        self._found = found
        self._rules = rules
        self._spill = spill
        self._source_name = found.source.name
        self._used_outcomes = rules.used_outcomes
        self._run_names: dict[str, str] = {}
        self.recogniser = RunRecogniser()
        self.shortest_prompts: dict[str, str] = {}

    def entry(self, transition: Transition, number: int) -> Entry:
        log = self._found.log
        source = self._found.source
        rules = self._rules
        reply = normalise(transition.reply)
        reasoning = _reasoning_as_asked(reply, rules)
        texts = sample_texts(transition.system, transition.history, transition.user, reasoning, reply.content)
        if sum(map(len, texts)) > MAX_RECORD_BYTES:
            raise UserError(f"{log.run}: {transition.id} is past the limit of {MAX_RECORD_BYTES >> 20} MB per record")
        content = xxhash.xxh3_128_hexdigest(b"".join(map(xxhash.xxh3_128_digest, texts)))
        id_scope = log.id_scope(transition)
        if not (transition.user and (reply.content or reasoning)):  # too little to tell the row from others
            content = f"{content} {id_scope} {transition.id or number}"
        named_by_folder = transition.task == log.task
        names = (transition.task, source.task or "", *(self._found.folder_names if named_by_folder else ()))
        self.recogniser.add(transition.run, names, texts[0], b"\n".join(texts[1:-2]))
        task = source.task or transition.task
        if rules.hold_out and transition.user:
            prompt = "\n".join(message["content"] for message in transition.messages)
            self.shortest_prompts[task] = min(self.shortest_prompts.get(task, prompt), prompt, key=len)

        label = transition.label(rules.min_improvement)
        dropped = fault(transition, reply)
        outcome = failure(dropped, reply) or label
        # Without all of its reasoning, a reply no longer shows why it ran out of room.
        is_shortened_cut = outcome == "cut_off" and reasoning != reply.reasoning
        negative = can_be_negative(transition, reply, dropped) and not is_shortened_cut
        may_be_sample = (dropped is None or negative) and outcome in self._used_outcomes

        parent_code = transition.parent_code
        spilled_transition = None
        if rules.conversations or rules.rename_variables:
            parent_code = parent_code or current_program(transition.user)
            answered = replace(reply, reasoning=reasoning)
            whole = replace(transition, reply=answered, parent_code=parent_code, history=(), drawing=None)
            spilled_transition = self._spill.add([pickle.dumps(whole)])
        child_program = _hash(transition.child_code)
        parent_score = _working_score(transition.parent_metrics)
        child_score = _working_score(transition.child_metrics)
        scores = None
        # With a range, a search of ours has measured the noise itself.
        if parent_score is not None and child_score is not None and not transition.score_range:
            same_program = dropped == "comments_only" or (label == "nc" and transition.unchanged)
            if math.isfinite(parent_score + child_score):
                scores = Scores(parent_score, child_score, child_program, same_program)
        if transition.run not in self._run_names:
            self._run_names[transition.run] = _run_name(transition.run, log)
        return Entry(
            key=xxhash.xxh3_128_hexdigest(f"{transition.id} {content}".encode(errors="replace")),
            content=content,
            id=transition.id,
            id_scope=id_scope,
            parent_id=transition.parent_id,
            iteration=transition.iteration,
            conversation=transition.conversation,
            task=task,
            run=transition.run,
            run_name=self._run_names[transition.run],
            domain=source.domain or transition.domain or UNKNOWN_DOMAIN,
            scaffold=transition.scaffold,
            source=self._source_name,
            mode=_edit_mode(transition, reply),
            label=label,
            outcome=outcome,
            dropped=dropped,
            can_be_negative=negative,
            has_programs=transition.parent_code is not None and transition.child_code is not None,
            parent_program=_hash(parent_code),
            child_program=child_program,
            parent_score=parent_score,
            child_score=child_score,
            is_repair=child_score is not None and parent_score is None and is_broken(transition.parent_metrics),
            scores=scores,
            text=self._spill.add(texts, write=may_be_sample),
            transition=spilled_transition,
        )


def _reasoning_as_asked(reply: Reply, rules: Rules) -> str:
    if isinstance(rules.reasoning, int):
        return capped(reply.reasoning, rules.reasoning)
    return reply.reasoning if rules.reasoning == "keep" else ""


def _edit_mode(transition: Transition, reply: Reply) -> str:
    """What the reply did, or if it gave no program, what the prompt asked for."""
    text = reply.content
    if transition.error is not None:
        text = prompt_text(transition.system, transition.history[:1], transition.user)
    return "diff" if SEARCH in text else "rewrite"


def _hash(code: str | None) -> int | None:
    return None if code is None else xxhash.xxh3_64_intdigest(code.strip().encode(errors="replace"))


def _working_score(metrics: Metrics) -> float | None:
    value = score(metrics)
    return None if value is None or not math.isfinite(value) or is_broken(metrics) else value


def _run_name(run: str, log: Log) -> str:
    """The name that the log gives the run, or else its path from the task's folder down."""
    if run != str(log.run):
        return run.removeprefix(f"{log.run}:")
    parts = log.run.parts
    start = max((place for place, name in enumerate(parts) if name == log.task), default=-1)
    return "/".join(parts[start:])


def scored_as_asked(transition: Transition, objective: Objective) -> Transition:
    if objective.metric is None:
        return transition
    maximize = objective.direction == "maximize"
    return replace(
        transition,
        parent_metrics=scored_by(transition.parent_metrics, objective.metric, maximize),
        child_metrics=scored_by(transition.child_metrics, objective.metric, maximize),
    )


def _about_the_objective(entries: list[Entry], metric_names: set[str], found: FoundLog) -> list[str]:
    """A line that names the log's metrics, if its score is ambiguous or the user's choice is not among them."""
    source = found.source
    reasons = {entry.dropped for entry in entries}
    if "no_objective" in reasons:
        problem = "several metrics and no combined_score"
    elif source.metric and "no_parent_score" in reasons and None not in reasons:
        problem = f"no number named {source.metric}"
    else:
        return []
    return [
        f"{found.log.run} has {problem}, so it is left out. Its metrics are {', '.join(sorted(metric_names))}; "
        f"choose one with 'sources=[{{path:{source.path},metric:NAME,direction:maximize}}]', or minimize"
    ]
