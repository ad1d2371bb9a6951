"""Recognises evaluation tasks and their near relatives, by name and by what a prompt says."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from ahocorasick_rs import BytesAhoCorasick, Implementation

# Data sets put their source in front of a task's own id.
_SOURCE_PREFIX = re.compile(r"^(algotune|adrs|alebench|math|alphaevolve)")


@dataclass(frozen=True, order=True)
class Match:
    task: str
    held_out: bool  # False for a near relative


@cache
def _entries() -> list[tuple[Match, dict[str, Any]]]:
    """Held-out tasks first, so that they win over relatives."""
    table = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_bytes())
    return [
        (Match(task, section == "held_out"), entry)
        for section in ("held_out", "relatives")
        for task, entry in table[section].items()
    ]


def _plain(name: str) -> str:
    return _SOURCE_PREFIX.sub("", re.sub(r"[\W_]", "", name.lower()))


@cache
def match_name(name: str) -> Match | None:
    for match, entry in _entries():
        if _plain(name) in map(_plain, [*entry.get("names", []), *([match.task] if match.held_out else [])]):
            return match
    return None


def held_out_by_name(name: str) -> str | None:
    match = match_name(name)
    return match.task if match and match.held_out else None


@cache
def _phrases() -> tuple[list[str], BytesAhoCorasick]:
    phrases = sorted({phrase for _, entry in _entries() for group in entry.get("content", []) for phrase in group})
    return phrases, BytesAhoCorasick([phrase.encode() for phrase in phrases], implementation=Implementation.DFA)


def match_content(*texts: bytes) -> Match | None:
    """The task that these parts of a prompt show. One pass over the UTF-8 text finds every phrase."""
    find = _phrases()[1].find_matches_as_indexes
    return _match_phrases(frozenset(hit[0] for text in texts for hit in find(text.lower(), overlapping=True)))


@cache
def _match_phrases(indexes: frozenset[int]) -> Match | None:
    present = {_phrases()[0][index] for index in indexes}
    for match, entry in _entries():
        if "content" in entry and all(present.intersection(group) for group in entry["content"]):
            return match
    return None
