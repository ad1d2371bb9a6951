"""Reading what eft 0.1 wrote, in format 1: its hashes, and what its settings meant."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from eft.config import TRAINER_KEYS, SearchConfig, TestTimeRL
from eft.identity import digest, digest_files

Config = TypeVar("Config", bound=SearchConfig | TestTimeRL)

# It averaged a third party's metrics, as OpenEvolve does, and left these sampling settings to a user's server.
_OBJECTIVE = {"metric": "mean", "direction": "maximize"}
_NOT_SENT = dict.fromkeys(
    "top_k min_p presence_penalty frequency_penalty repetition_penalty repeat_penalty samplers".split()
)
# The hashes of the Python files of the built-in families whose code has changed since.
_FAMILY_CODE = {
    "algotune": "fdd5b1d27d242a6728089cc06a738ea8",
    "atcoder": "e8e92cf19c0a99a6050d0cb2aad933c5",
    "circle_packing": "d3f115d313dfa4635f414b3ea0d37d17",
    "eplb": "631f97b9f347dac76a1fcac981bbb13a",
    "frontier_cs": "4a73703a240ff0a0aab4ec26f95437f3",
    "heilbronn": "6add2bfdf6edc574e69f63e709e558f4",
    "llm_sql": "6fff52afc7721fe55dfd6ca9d6ea6fd1",
    "prism": "9ee148c9641c4e1d0e7f2ab424b144c0",
    "second_autocorr_ineq": "6b926f9d7bb4e12cb3d811f2fb379ecb",
    "txn_scheduling": "3d2e6e496d47653144303870a0d45b18",
}


def upgraded_settings(recorded: Mapping[str, Any]) -> dict[str, Any]:
    """The settings in a format 1 `run.json`, as today's code would record the same run."""
    settings = dict(recorded)
    if "search" in settings:
        settings |= _OBJECTIVE
        settings["search"] = {"choose": "islands", **settings["search"]}
        request = _NOT_SENT if settings["endpoint"]["model"] and "learn" not in settings else {}
        settings["endpoint"] = {**settings["endpoint"], "request": json.dumps(request, sort_keys=True)}
    if "trainer" in settings:  # the other keys had no effect
        settings["trainer"] = {key: value for key, value in settings["trainer"].items() if key in TRAINER_KEYS}
    return settings


def as_in_format_1(config: Config) -> Config:
    """A search's config with the defaults of eft 0.1, to go on with a folder that it began."""
    search = {"mode": config.search.mode or "diff", "templates": config.search.templates or "openevolve"}
    update: dict[str, Any] = {"search": config.search.model_copy(update=search)}
    if config.metric is None:
        update |= _OBJECTIVE
    if isinstance(config, SearchConfig) and config.endpoint.url:
        update["endpoint"] = config.endpoint.model_copy(update={"request": _NOT_SENT | config.endpoint.request})
    return config.model_copy(update=update)  # type: ignore[return-value]


def weights_hash(parts: Sequence[Path]) -> str:
    return digest([digest_files(part.glob("*.safetensors")) for part in parts])


def family_code_hash(folder: Path) -> str:
    built_in = folder.parent == Path(__file__).resolve().parent / "tasks" / "catalog"
    return (built_in and _FAMILY_CODE.get(folder.name)) or digest_files(folder.glob("*.py"))


def third_party_version(statement: str, program: str, files: Iterable[Path]) -> str:
    return digest(statement, program, digest_files(path for path in files if path.suffix != ".md"))[:12]
