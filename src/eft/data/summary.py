"""The counts of a prepared folder, as summary.json holds them."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter
from statistics import quantiles
from typing import Any

from eft.data.discovery import Source
from eft.data.entries import Entry, group
from eft.data.filters import REASONS
from eft.data.rules import Rules
from eft.data.selection import Selection
from eft.lengths import estimated_tokens
from eft.runs import FORMAT

OUTCOMES = {"imp": "Imp", "nc": "NC", "reg": "Reg", "unscored": "unscored", "broken": "broken", "cut_off": "cut off"}
_PERCENTS = (5, 25, 50, 75, 95)
_LABELS = ("imp", "nc", "reg", "unscored")


def summarise(selection: Selection, rules: Rules, sources: Sequence[Source], warnings: list[str]) -> dict[str, Any]:
    entries = selection.entries
    kept = selection.kept
    samples = selection.samples(rules)
    reasons = Counter(entry.dropped for entry in entries)
    read_from = Counter(entry.source for entry in entries)
    held_out = _matched(selection, held_out=True)
    return {
        "format": FORMAT,
        "choices": rules.choices | {"held_out_tasks": selection.named_held_out},
        "read": len(entries),
        "labels": _counts(entry.label for entry in entries),
        "dropped": {reason: reasons[reason] for reason in REASONS},
        "kept": len(kept),
        "kept_labels": _labels(kept),
        "samples": {stage: _splits(kept, wanted) for stage, wanted in rules.outcomes.items()},
        "conversations": len({entry.conversation_name for entry in samples} - {None}),
        "turns": sum(entry.conversation is not None for entry in samples),
        "renamed": sum(entry.is_renamed for entry in samples),
        "held_out": held_out,
        "held_out_included": sorted({row["matches"] for row in held_out if row["kept"]}),
        "near_relatives": _matched(selection, held_out=False),
        "noise": selection.noise,
        "tasks": {
            task: {
                "domain": min(entry.domain for entry in members),
                "runs": len({entry.run for entry in members}),
                **_labels(members),
                **{stage: _splits(members, wanted) for stage, wanted in rules.outcomes.items()},
            }
            for task, members in sorted(group(kept, lambda entry: entry.task).items())
        },
        "domains": _labels_by(group(kept, lambda entry: entry.domain)),
        "scaffolds": _labels_by(group(kept, lambda entry: entry.scaffold)),
        "modes": _labels_by(group(kept, lambda entry: entry.mode)),
        "percentiles": {
            grouping: {name: _spread(members) for name, members in sorted(group(kept, attrgetter(grouping)).items())}
            for grouping in ("mode", "domain", "task")
        },
        "lengths": {
            "prompt": _histogram(entry.prompt_bytes for entry in kept),
            "reply": _histogram(entry.reply_bytes for entry in kept),
        },
        "sources": [
            {"name": name, "licence": licence, "read": read_from[name]}
            for name, licence in {source.name: source.licence for source in sources}.items()
        ],
        "warnings": warnings,
    }


def _labels(entries: Sequence[Entry]) -> dict[str, int]:
    """Kept rows by label. Those that are kept as broken or cut off are counted apart."""
    return _counts(entry.outcome for entry in entries)


def _counts(outcomes: Iterable[str]) -> dict[str, int]:
    return dict.fromkeys(_LABELS, 0) | dict(sorted(Counter(outcomes).items()))


def _labels_by(groups: Mapping[str, Sequence[Entry]]) -> dict[str, dict[str, int]]:
    return {name: _labels(groups[name]) for name in sorted(groups)}


def _splits(entries: Sequence[Entry], wanted: Sequence[str]) -> dict[str, int]:
    counts = Counter(entry.split for entry in entries if entry.outcome in wanted)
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


def _spread(entries: Sequence[Entry]) -> dict[str, dict[str, float]]:
    """The percentiles that the data card plots. A gain from a score of 0 is infinite, and is left out."""
    gains = [(entry.outcome, gain) for entry in entries if (gain := entry.gain) is not None and math.isfinite(gain)]
    return {
        "imp_gain": _percentiles([gain for outcome, gain in gains if outcome == "imp"]),
        "reg_loss": _percentiles([-gain for outcome, gain in gains if outcome == "reg"]),
        "prompt_tokens": _percentiles([estimated_tokens(entry.prompt_bytes) for entry in entries]),
        "reply_tokens": _percentiles([estimated_tokens(entry.reply_bytes) for entry in entries]),
    }


def _percentiles(values: Sequence[float]) -> dict[str, float]:
    if not values:
        return {}
    twentieths = quantiles(values if len(values) > 1 else [*values, *values], n=20, method="inclusive")
    return {str(percent): float(f"{twentieths[percent // 5 - 1]:.4g}") for percent in _PERCENTS}


def _histogram(sizes: Iterable[int]) -> list[dict[str, int]]:
    """Counts by size in KB, in bins that double."""
    counts = Counter(max((size - 1) >> 10, 0).bit_length() for size in sizes)
    bins = range(min(counts, default=0), max(counts, default=-1) + 1)
    return [{"up_to_kb": 1 << power, "count": counts[power]} for power in bins]
