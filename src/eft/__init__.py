"""Evolution Fine-Tuning: from search logs to an evaluated checkpoint.

`run` does what a command does, and `transitions` and `results` read its output as pandas frames.
"""

from typing import TYPE_CHECKING, Any

from eft.errors import UserError

if TYPE_CHECKING:
    from eft.cli.frames import results, transitions
    from eft.cli.from_python import run

__all__ = ["UserError", "results", "run", "transitions"]

_MODULES = {"run": "eft.cli.from_python", "results": "eft.cli.frames", "transitions": "eft.cli.frames"}


def __getattr__(name: str) -> Any:
    """Import each function when it is first used, so that importing the package takes no time."""
    from importlib import import_module

    if name not in _MODULES:
        raise AttributeError(f"module 'eft' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return __all__
