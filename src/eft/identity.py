"""Hashes of content, by which two things count as the same."""

import json
from collections.abc import Iterable
from pathlib import Path

import xxhash


def digest(*values: object) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(values, sort_keys=True).encode())


def digest_files(paths: Iterable[Path]) -> str:
    """A hash of the files' contents, so that new bytes at an old path count as new."""
    state = xxhash.xxh3_128()
    for path in sorted(paths):
        with path.open("rb") as file:
            while block := file.read(1 << 22):
                state.update(block)
    return state.hexdigest()
