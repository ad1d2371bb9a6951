"""Takes from several lists in turn."""

from collections.abc import Iterable
from itertools import zip_longest


def in_turn[Item](groups: Iterable[Iterable[Item]]) -> list[Item]:
    """The first of each group, then the second of each, and so on. No item may be None."""
    return [item for items in zip_longest(*groups) for item in items if item is not None]
