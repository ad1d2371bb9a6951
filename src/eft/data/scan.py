"""The first pass: reads one log, judges each transition, and sets its text aside on disk.

Only a small entry per transition stays in memory, so memory does not grow with the size of the text.
"""

from dataclasses import dataclass, replace
from pathlib import Path

import xxhash

from eft.config import Objective
from eft.data.discovery import FoundLog, formats
from eft.data.filters import fault
from eft.data.logs import MAX_RECORD_BYTES
from eft.data.noise import Scores
from eft.errors import UserError
from eft.prompts import normalise
from eft.records import Label, Transition, scored_by
from eft.tasks.held_out import Match, RunRecogniser

UNKNOWN_DOMAIN = "unknown"


@dataclass(slots=True)
class Entry:
    """What is kept in memory of one transition. Its text waits on disk."""

    key: str  # of the id, prompt and reply: copies of one transition share it
    content: str  # of the prompt and reply alone
    id: str
    id_scope: str
    task: str
    run: str
    domain: str
    scaffold: str
    source: str
    label: Label
    dropped: str | None
    has_programs: bool
    spill: Path
    offset: int
    sizes: tuple[int, ...]  # bytes of the system prompt, user prompt, reasoning and answer
    scores: Scores | None
    split: str = "train"


@dataclass(frozen=True)
class Scan:
    entries: list[Entry]
    matches: dict[str, set[Match]]  # by run: the held-out tasks and relatives that it shows
    run: Path
    content_hash: str
    warnings: list[str]
    advice_on_prompts: str | None
    unread: set[str]  # the ids of programs that were saved with no record of how they were made


def scan(found: FoundLog, spill: Path, min_improvement: float, spill_labels: set[Label]) -> Scan:
    log = found.log
    source = found.source
    source_name = source.name
    content_hash = found.content_hash()  # first, so that a log that grows meanwhile is read again next time
    entries: list[Entry] = []
    metric_names: set[str] = set()
    recogniser = RunRecogniser()
    with spill.open("wb") as file:
        for transition in formats()[log.format].read(log):
            metric_names.update(transition.child_metrics)
            transition = scored_as_asked(transition, found.objective)
            reply = normalise(transition.reply)
            parts = (transition.system, transition.user, reply.reasoning, reply.content)
            texts = [part.encode(errors="replace") for part in parts]  # a log can hold half of an emoji
            sizes = tuple(map(len, texts))
            if sum(sizes) > MAX_RECORD_BYTES:
                raise UserError(
                    f"{log.run}: {transition.id} is past the limit of {MAX_RECORD_BYTES >> 20} MB per record"
                )
            content = xxhash.xxh3_128_hexdigest(b"".join(map(xxhash.xxh3_128_digest, texts)))
            is_whole = bool(transition.user and (reply.content or reply.reasoning))
            # Without its prompt or its reply, a row has too little content to tell it from others.
            id_scope = log.id_scope(transition)
            known_by = content if is_whole else f"{content} {id_scope} {transition.id or len(entries)}"
            named_by_folder = transition.task == log.task
            names = (transition.task, source.task or "", *(found.folder_names if named_by_folder else ()))
            recogniser.add(transition.run, names, texts[0], texts[1])
            label = transition.label(min_improvement)
            dropped = fault(transition, reply)
            entry = Entry(
                key=xxhash.xxh3_128_hexdigest(f"{transition.id} {known_by}".encode(errors="replace")),
                content=content if is_whole else known_by,
                id=transition.id,
                id_scope=id_scope,
                task=source.task or transition.task,
                run=transition.run,
                domain=source.domain or transition.domain or UNKNOWN_DOMAIN,
                scaffold=transition.scaffold,
                source=source_name,
                label=label,
                dropped=dropped,
                has_programs=transition.parent_code is not None and transition.child_code is not None,
                spill=spill,
                offset=file.tell(),
                sizes=sizes,
                scores=Scores.of(transition, dropped == "comments_only" or (label == "nc" and transition.unchanged)),
            )
            if entry.dropped is None and entry.label in spill_labels:
                file.writelines(texts)
            entries.append(entry)
    warnings = log.warnings + _about_the_objective(entries, metric_names, found)
    return Scan(entries, recogniser.matches(), log.run, content_hash, warnings, log.advice_on_prompts, log.unread)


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
