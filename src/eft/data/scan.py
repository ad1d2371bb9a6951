"""The first pass: reads one log, judges each transition, and sets its text aside on disk.

Only a small entry per transition stays in memory, so memory does not grow with the size of the text.
"""

from dataclasses import dataclass
from pathlib import Path

import xxhash

from eft.data.discovery import Found, formats
from eft.data.filters import fault
from eft.data.logs import MAX_RECORD_BYTES
from eft.errors import UserError
from eft.prompts import normalise
from eft.records import Label
from eft.tasks.held_out import Match, match_content, match_name

UNKNOWN_DOMAIN = "unknown"


@dataclass(slots=True)
class Entry:
    key: str  # of the id, prompt and reply: copies of one transition share it
    content: str  # of the prompt and reply alone
    id: str
    task: str
    run: str
    domain: str
    scaffold: str
    source: str
    label: Label
    dropped: str | None
    has_programs: bool
    matches: tuple[Match, ...]  # held-out tasks and relatives that it shows
    spill: Path
    offset: int
    sizes: tuple[int, ...]  # bytes of the system prompt, user prompt, reasoning and answer
    split: str = "train"


@dataclass(frozen=True)
class Scan:
    entries: list[Entry]
    run: Path
    warnings: list[str]
    setting_for_prompts: str | None


def scan(found: Found, spill: Path, min_improvement: float, spill_labels: set[Label]) -> Scan:
    log, source, entries = found.log, found.source, []
    source_name = source.name
    with spill.open("wb") as file:
        for transition in formats()[log.format].read(log):
            reply = normalise(transition.reply)
            if not transition.user or not (reply.content or reply.reasoning):
                continue
            parts = (transition.system, transition.user, reply.reasoning, reply.content)
            texts = [part.encode(errors="replace") for part in parts]  # a log can hold half of an emoji
            sizes = tuple(map(len, texts))
            if sum(sizes) > MAX_RECORD_BYTES:
                raise UserError(
                    f"{log.run}: {transition.id} is past the limit of {MAX_RECORD_BYTES >> 20} MB per record"
                )
            content = xxhash.xxh3_128_hexdigest(b"".join(map(xxhash.xxh3_128_digest, texts)))
            named_by_folder = transition.task == log.task
            names = (transition.task, source.task or "", *(found.folder_names if named_by_folder else ()))
            matches = {*map(match_name, names), match_content(texts[0], texts[1])}
            entry = Entry(
                key=xxhash.xxh3_128_hexdigest(f"{transition.id} {content}".encode(errors="replace")),
                content=content,
                id=transition.id,
                task=source.task or transition.task,
                run=transition.run,
                domain=source.domain or transition.domain or UNKNOWN_DOMAIN,
                scaffold=transition.scaffold,
                source=source_name,
                label=transition.label(min_improvement),
                dropped=fault(transition, reply),
                has_programs=transition.parent_code is not None and transition.child_code is not None,
                matches=tuple(sorted(match for match in matches if match)),
                spill=spill,
                offset=file.tell(),
                sizes=sizes,
            )
            if entry.dropped is None and entry.label in spill_labels:
                file.writelines(texts)
            entries.append(entry)
    return Scan(entries, log.run, log.warnings, log.setting_for_prompts)
