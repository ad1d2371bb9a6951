"""Recognises the tasks that `hold_out` names in text that has no task's name, such as ordinary chats.

A passage is any ten words in a row, whatever their case and whatever stands between them. Only hashes are kept, so a
prepared folder holds no text of a held-out task.
"""

import re
from collections.abc import Iterable

import xxhash

_WORDS = 10
# Chinese and Japanese have no spaces, so each of their characters counts as a word.
_UNSPACED = "\u3040-\u30ff\u4e00-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+")


def passages(text: str) -> set[str]:
    """The hashes of all of the text's passages."""
    words = _WORD.findall(text.casefold())
    starts = range(len(words) - _WORDS + 1)
    return {xxhash.xxh3_64_hexdigest(" ".join(words[start : start + _WORDS]).encode()) for start in starts}


def passages_only_in(held_out: Iterable[str], trained_on: Iterable[str]) -> list[str]:
    """The passages of the held-out prompts, less those that are trained on anyway, such as a template's."""
    found: set[str] = set()
    for prompt in held_out:
        found |= passages(prompt)
    for prompt in trained_on:
        found -= passages(prompt)
    return sorted(found)
