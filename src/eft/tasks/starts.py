"""The statement and starting program with which the paper ran each held-out task. paper_starts/ says which they are."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from jinja2 import StrictUndefined, Template

from eft.config import Settings
from eft.tasks.card import Card
from eft.tasks.installed import galapagos_folder
from eft.tasks.task import StartName

_FOLDER = Path(__file__).with_name("paper_starts")


@dataclass(frozen=True)
class StartingPoint:
    """What a search begins with."""

    name: StartName | None
    statement: str
    program: str
    helpers: Mapping[str, str] = field(default_factory=dict)  # modules that go beside the program, by file name
    timeout: float | None = None  # seconds, where the program needs more than the task's usual limit


class PaperStart(Settings):
    """An entry of starts.yaml, which explains the fields."""

    folder: str | None = None
    program: str | None = None
    statement: str | None = None
    modules: tuple[str, ...] = ()
    omit: str | None = None
    quotes: str | None = None
    note: str | None = None
    slow: bool = False

    def in_place_of(self, short: StartingPoint, params: Mapping[str, Any], data: Sequence[Path]) -> StartingPoint:
        start = replace(short, name="paper", statement=self.statement or short.statement)
        if self.folder:
            card = Card.read(galapagos_folder() / self.folder)
            helpers = {name: _text(card.folder / name) for name in self.modules}
            statement = self._true_of_our_verifier(card.statement, params)
            start = StartingPoint("paper", statement, card.program, helpers, card.timeout if self.slow else None)
            quoted = (path for path in data if path.name == self.quotes)
            if any(_text(path) != _text(card.folder / path.name) for path in quoted):
                start = replace(start, name="upstream", statement=short.statement)
        if self.program:
            start = replace(start, program=_text(_FOLDER / self.program))
        return start

    def _true_of_our_verifier(self, statement: str, params: Mapping[str, Any]) -> str:
        if self.omit:
            statement = re.sub(self.omit, "", statement, flags=re.DOTALL).strip()
        if self.note:
            statement += "\n\n" + Template(self.note, undefined=StrictUndefined).render(params)
        return statement


@cache
def paper_starts() -> dict[str, PaperStart]:
    entries = yaml.safe_load((_FOLDER / "starts.yaml").read_bytes())
    return {task: PaperStart.model_validate(entry) for task, entry in entries.items()}


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig")
