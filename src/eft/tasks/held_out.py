"""Recognises evaluation tasks and their near relatives, by name and by what a prompt says."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from itertools import batched
from pathlib import Path
from typing import Any

import yaml
from ahocorasick_rs import BytesAhoCorasick, Implementation, MatchKind

from eft.tasks.restated import restated_task

_PROMPTS_READ_CLOSELY = 2  # of each run
_PHRASES_AT_ONCE = 64  # the most that ahocorasick_rs looks for with vector instructions
# Data sets put their source in front of a task's own id.
_SOURCE_PREFIX = re.compile(r"^(galapagos)?(algotune|adrs|alebench|math|alphaevolve)?")


@dataclass(frozen=True, order=True)
class Match:
    task: str
    held_out: bool  # False for a near relative


@cache
def _entries() -> list[tuple[Match, dict[str, Any]]]:
    """Held-out tasks first, so that they win over relatives."""
    table = yaml.load(Path(__file__).with_suffix(".yaml").read_bytes(), yaml.CSafeLoader)
    return [
        (Match(task, section == "held_out"), entry)
        for section in ("held_out", "relatives")
        for task, entry in table[section].items()
    ]


def _plain(name: str) -> str:
    letters = re.sub(r"[\W_]", "", name.lower())
    return _SOURCE_PREFIX.sub("", letters).replace("frontiercsproblem", "frontiercs")


@cache
def _by_name() -> dict[str, Match]:
    matches: dict[str, Match] = {}
    for match, entry in _entries():
        for name in [*entry.get("names", []), *([match.task] if match.held_out else [])]:
            matches.setdefault(_plain(name), match)
    return matches


@lru_cache(maxsize=4096)
def match_name(name: str) -> Match | None:
    return _by_name().get(_plain(name))


def held_out_by_name(name: str) -> str | None:
    match = match_name(name)
    return match.task if match and match.held_out else None


def is_named(task: str, patterns: Iterable[str]) -> bool:
    """Whether a user's `hold_out` has the task: by its name or a shell pattern, in any case."""
    name = task.casefold()
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in map(str.casefold, patterns))


@cache
def _phrases() -> tuple[list[str], BytesAhoCorasick]:
    phrases = sorted({phrase for _, entry in _entries() for group in entry.get("content", []) for phrase in group})
    return phrases, BytesAhoCorasick([phrase.encode() for phrase in phrases], implementation=Implementation.DFA)


@cache
def _first_phrases() -> list[BytesAhoCorasick]:
    """Searches for the phrases of each task's first list. They miss overlapping ones, but are several times as fast."""
    phrases = sorted(
        {phrase.encode() for _, entry in _entries() if "content" in entry for phrase in entry["content"][0]}
    )
    return [BytesAhoCorasick(some, MatchKind.LeftmostFirst) for some in batched(phrases, _PHRASES_AT_ONCE)]


def match_content(*texts: bytes) -> Match | None:
    """The task that these parts of a prompt show. They are UTF-8."""
    lowered = [text.lower() for text in texts]
    if not any(search.find_matches_as_indexes(text) for search in _first_phrases() for text in lowered):
        return None
    find = _phrases()[1].find_matches_as_indexes
    return _match_phrases(frozenset(hit[0] for text in lowered for hit in find(text, overlapping=True)))


@cache
def _match_phrases(indexes: frozenset[int]) -> Match | None:
    present = {_phrases()[0][index] for index in indexes}
    for match, entry in _entries():
        if "content" in entry and all(present.intersection(group) for group in entry["content"]):
            return match
    return None


class RunRecogniser:
    """Finds the held-out tasks and relatives that each run of a log shows.

    Every prompt is searched for names and phrases. The shortest ones, which show the statement and little more than
    the starting program, are also read closely for a restatement.
    """

    def __init__(self) -> None:
        self._found: dict[str, set[Match | None]] = defaultdict(set)
        self._shortest: dict[str, list[tuple[int, bytes, bytes]]] = defaultdict(list)

    def add(self, run: str, names: Iterable[str], system: bytes, user: bytes) -> None:
        self._found[run].update(map(match_name, names), [match_content(system, user)])
        if user:
            shortest = self._shortest[run]
            shortest.append((len(user), system, user))
            shortest.sort()
            del shortest[_PROMPTS_READ_CLOSELY:]

    def matches(self) -> dict[str, set[Match]]:
        by_run = {run: {match for match in found if match} for run, found in self._found.items()}
        for run, prompts in self._shortest.items():
            if not any(match.held_out for match in by_run[run]):
                tasks = (restated_task(system.decode(), user.decode()) for _, system, user in prompts)
                by_run[run].update(Match(task, held_out=True) for task in tasks if task)
        return by_run
