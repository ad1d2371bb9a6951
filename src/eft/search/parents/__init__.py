"""Ways to choose the parent of each attempt.

Each is one file with a class named `Chooser` that follows `ParentChooser`. `search.choose=` names a module of this
package, or the path of a file of the user's.
"""

import importlib
import pkgutil
import runpy
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from eft.config import SearchSettings
from eft.errors import UserError

if TYPE_CHECKING:
    from openevolve.database import Program  # half a second to import


@dataclass(frozen=True)
class Choice:
    """A parent, and the other programs that its prompt may show."""

    parent: "Program"
    history: Sequence["Program"]  # the best few are shown
    inspirations: Sequence["Program"] = ()  # all are shown


class ParentChooser(Protocol):
    """Keeps one search's programs. A program's score is `metrics["combined_score"]`; a failed one has an "error".

    It must depend on its arguments alone, since a search resumes by making the same calls again.
    """

    def __init__(self, start: "Program", settings: SearchSettings, seed: int) -> None: ...

    def choose(self, iteration: int) -> Choice:
        """Called for each attempt, while up to `settings.in_flight - 1` earlier ones still await their result."""

    def add(self, parent: "Program", child: "Program | None") -> None:
        """Called with each attempt's result, in order. `child` is None if the reply gave no program."""


def own_file(settings: SearchSettings) -> Path | None:
    """The user's file that `search.choose` names, or None if it names one of ours."""
    ours = sorted(module.name for module in pkgutil.iter_modules(__path__))
    if settings.choose in ours:
        return None
    path = Path(settings.choose).expanduser()
    if path.suffix != ".py" or not path.is_file():
        raise UserError(f"search.choose={settings.choose} is not a Python file, nor one of {', '.join(ours)}")
    return path


def load_chooser(settings: SearchSettings) -> type[ParentChooser]:
    path = own_file(settings)
    names = runpy.run_path(str(path)) if path else vars(importlib.import_module(f"{__name__}.{settings.choose}"))
    if "Chooser" not in names:
        raise UserError(f"{path} must define a class named Chooser")
    chooser: type[ParentChooser] = names["Chooser"]
    return chooser
