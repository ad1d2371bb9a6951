"""The counts of a prepared folder, as summary.json holds them."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from eft.data.discovery import Source
from eft.data.filters import REASONS
from eft.data.scan import Entry
from eft.data.selection import Selection, group
from eft.records import Label
from eft.runs import FORMAT

_LABELS: tuple[Label, ...] = ("imp", "nc", "reg", "unscored")


def summarise(
    selection: Selection, labels: Mapping[str, Sequence[str]], sources: Sequence[Source], warnings: list[str]
) -> dict[str, Any]:
    entries = selection.entries
    kept = selection.kept
    reasons = Counter(entry.dropped for entry in entries)
    read_from = Counter(entry.source for entry in entries)
    held_out = _matched(selection, held_out=True)
    return {
        "format": FORMAT,
        "read": len(entries),
        "labels": _labels(entries),
        "dropped": {reason: reasons[reason] for reason in REASONS},
        "kept": len(kept),
        "kept_labels": _labels(kept),
        "samples": {stage: _splits(kept, wanted) for stage, wanted in labels.items()},
        "held_out": held_out,
        "held_out_included": sorted({row["matches"] for row in held_out if row["kept"]}),
        "near_relatives": _matched(selection, held_out=False),
        "noise": selection.noise,
        "tasks": {
            task: {
                "domain": min(entry.domain for entry in members),
                "runs": len({entry.run for entry in members}),
                **_labels(members),
                **{stage: _splits(members, wanted) for stage, wanted in labels.items()},
            }
            for task, members in sorted(group(kept, lambda entry: entry.task).items())
        },
        "domains": _labels_by(group(kept, lambda entry: entry.domain)),
        "scaffolds": _labels_by(group(kept, lambda entry: entry.scaffold)),
        "lengths": {
            "prompt": _histogram(sum(entry.sizes[:2]) for entry in kept),
            "reply": _histogram(sum(entry.sizes[2:]) for entry in kept),
        },
        "sources": [
            {"name": name, "licence": licence, "read": read_from[name]}
            for name, licence in {source.name: source.licence for source in sources}.items()
        ],
        "warnings": warnings,
    }


def _labels(entries: Sequence[Entry]) -> dict[str, int]:
    counts = Counter(entry.label for entry in entries)
    return {label: counts[label] for label in _LABELS}


def _labels_by(groups: Mapping[str, Sequence[Entry]]) -> dict[str, dict[str, int]]:
    return {name: _labels(groups[name]) for name in sorted(groups)}


def _splits(entries: Sequence[Entry], wanted: Sequence[str]) -> dict[str, int]:
    counts = Counter(entry.split for entry in entries if entry.label in wanted)
    return {split: counts[split] for split in ("train", "validation")}


def _matched(selection: Selection, held_out: bool) -> list[dict[str, Any]]:
    """A row per task of the data and held-out task that it is, or that it is related to."""
    rows: dict[tuple[str, str], dict[str, Any]] = {}
    for entry in selection.entries:
        matches = selection.matches[entry.run]
        if any(match.held_out for match in matches) == held_out:
            for name in {match.task for match in matches if match.held_out == held_out}:
                row = rows.setdefault((entry.task, name), {"task": entry.task, "matches": name, "read": 0, "kept": 0})
                row["read"] += 1
                row["kept"] += entry.dropped is None
    return [rows[key] for key in sorted(rows)]


def _histogram(sizes: Iterable[int]) -> list[dict[str, int]]:
    """Counts by size in KB, in bins that double."""
    counts = Counter(max((size - 1) >> 10, 0).bit_length() for size in sizes)
    bins = range(min(counts, default=0), max(counts, default=-1) + 1)
    return [{"up_to_kb": 1 << power, "count": counts[power]} for power in bins]
