"""`eft.run`: a stage, called from Python."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Quote, QuotedString

from eft.cli import load_stage
from eft.cli.compose import choices
from eft.identity import is_under

# Settings that take keys which their YAML does not list.
_OPEN = ("trainer", "upstream", "endpoint.request", "search.options", "values", "steps", "each_round", "slurm")


def run(stage: str, *overrides: str, **settings: Any) -> Path | None:
    """Run a stage in this process, as `eft <stage>` would, and return its output folder if it has one.

    Settings are the command's keys, with a dict for a group of them: `trainer={"max_steps": 10}`. `overrides` are
    written as on the command line. A mistake raises `eft.UserError`.
    """
    script, config = load_stage(stage, [*overrides, *_as_overrides(settings)])
    script["main"](config)
    return getattr(config, "out", None)


def _as_overrides(settings: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for name, value in settings.items():
        key = prefix + name
        if isinstance(value, Mapping):
            yield from _as_overrides(value, f"{key}.")
        elif isinstance(value, str) and not prefix and choices(key):
            yield f"{key}={value}"  # a file of conf/, such as model="qwen3.5-9b"
        else:
            yield f"{'++' if is_under(key, _OPEN) else ''}{key}={_written(value)}"


def _written(value: Any) -> str:
    """A value in Hydra's grammar. Text stays text, whatever it holds."""
    if isinstance(value, str | os.PathLike):
        return QuotedString(os.fspath(value).replace("${", "\\${"), Quote.single).with_quotes()
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{key}:{_written(item)}" for key, item in value.items()) + "}"
    if isinstance(value, Sequence):
        return "[" + ",".join(map(_written, value)) + "]"
    return "null" if value is None else str(value)
