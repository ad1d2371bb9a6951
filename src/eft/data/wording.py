"""The optional passes that change a sample's text: conversations are rebuilt first, and then variables renamed."""

from collections.abc import Sequence
from pathlib import Path

from eft.data.entries import Entry, by_conversation, group
from eft.data.parallel import run_all
from eft.data.rebuilding import rebuild
from eft.data.renaming import rename
from eft.data.rules import Rules

_CONVERSATIONS_PER_JOB = 200


def rebuild_conversations(
    entries: Sequence[Entry], samples: Sequence[Entry], rules: Rules, spills: Path, workers: int
) -> None:
    """Make turns of the entries of every run that has samples."""
    runs = group(entries, lambda entry: entry.run)
    jobs = [
        (runs[run], {entry.key for entry in members}, rules, spills / f"rebuilt-{number}")
        for number, (run, members) in enumerate(group(samples, lambda entry: entry.run).items())
    ]
    turns = {
        key: turn for job in run_all("Rebuilding conversations", rebuild, jobs, workers) for key, turn in job.items()
    }
    for entry in entries:
        if turn := turns.get(entry.key):
            entry.conversation = turn.conversation
            entry.text = turn.text or entry.text


def rename_variables(entries: Sequence[Entry], samples: Sequence[Entry], seed: int, spills: Path, workers: int) -> None:
    """Rename in every conversation that has samples. Its other turns matter too, as they are in the history."""
    keys = {entry.key for entry in samples}
    conversations = [turns for turns in by_conversation(entries) if any(entry.key in keys for entry in turns)]
    jobs = []
    for start in range(0, len(conversations), _CONVERSATIONS_PER_JOB):
        part = conversations[start : start + _CONVERSATIONS_PER_JOB]
        wanted = keys.intersection(entry.key for turns in part for entry in turns)
        jobs.append((part, wanted, seed, spills / f"renamed-{start}"))
    texts = {key: text for job in run_all("Renaming variables", rename, jobs, workers) for key, text in job.items()}
    for entry in samples:
        if text := texts.get(entry.key):
            entry.text = text
            entry.is_renamed = True
