"""The tasks of the open-galapagos package: choosing among them by name, pattern, domain or family."""

import difflib
from fnmatch import fnmatchcase
from functools import cache

from eft.errors import UserError
from eft.tasks.card import CARD, Card
from eft.tasks.installed import galapagos_folder

SUITE = "galapagos"


def is_choice(name: str) -> bool:
    """Whether an entry of `tasks=` is about the package."""
    return name.partition("/")[0] == SUITE


def is_one_task(choice: str) -> bool:
    return choice.partition("/")[2] in _names()


def chosen_cards(choice: str) -> list[Card]:
    """The cards that `galapagos`, `galapagos/PATTERN`, `galapagos/domain:D` or `galapagos/family:F` stands for."""
    selector = choice.partition("/")[2] or "*"
    field, colon, pattern = selector.partition(":")
    if colon and field in ("domain", "family"):
        values = {name: getattr(_card(name), field) or "" for name in _names()}
        # A domain includes those below it, as `systems` does `systems/algorithms/graph`.
        names = [name for name, value in values.items() if fnmatchcase(f"{value}/", f"{pattern}/*")]
        known = {f"{field}:{value}" for value in values.values()}
    else:
        names = [name for name in _names() if fnmatchcase(name, selector)]
        known = set(_names())
    if not names:
        close = [f"{SUITE}/{each}" for each in difflib.get_close_matches(selector, sorted(known), n=3)]
        hint = f"did you mean {' or '.join(close)}?" if close else f"`eft tasks tasks={SUITE}` lists them"
        raise UserError(f"{choice} matches no task of open-galapagos; {hint}")
    return [_card(name) for name in names]


@cache
def _names() -> list[str]:
    return sorted(path.parent.name for path in galapagos_folder().glob(f"*/{CARD}"))


@cache
def _card(name: str) -> Card:
    return Card.read(galapagos_folder() / name)
