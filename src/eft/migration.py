"""Reading what earlier versions wrote, above all eft 0.1 in format 1: its hashes, and what its settings meant."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from eft.config import TRAINER_KEYS, SearchConfig, TestTimeRL
from eft.identity import digest, digest_files

_CATALOG = Path(__file__).resolve().parent / "tasks" / "catalog"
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
# What `tasks=offline` stood for before there was a `start` setting.
_OFFLINE_BEFORE = """
    affine_transform_2d convolve2d_full_fill polynomial_real psd_cone_projection fft_convolution
    circle_packing_26 erdos_min_overlap first_autocorr_ineq hadamard_29 prism second_autocorr_ineq
""".split()
# What `eft prepare` did before it had these settings.
_PREPARE_BEFORE = {
    "kto_negatives": ["reg"],
    "min_quality": 0.0,
    "credit_repairs": False,
    "reasoning": "keep",
    "rename_variables": False,
    "conversations": False,
    "conversation_tokens": 16384,
    "hold_out": [],
}


def recorded_settings(manifest: Mapping[str, Any]) -> dict[str, Any]:
    """The settings in a `run.json` of any age, as today's code would record the same run."""
    settings = manifest["config"]
    return _upgraded_settings(settings) if manifest["format"] == 1 else _with_later_settings(settings)


def predates_start(manifest: Mapping[str, Any]) -> bool:
    """Whether this is a search from before the `start` setting, when every task had what is now the short start."""
    return manifest["config"].get("search") is not None and "start" not in manifest["config"]


def _with_later_settings(recorded: Mapping[str, Any]) -> dict[str, Any]:
    """Add the settings that came after format 2 began, with the values that stand for how things were before."""
    settings = dict(recorded)
    if settings.get("search"):
        settings.setdefault("start", "short")
        settings["search"] = {"turns": 1, **settings["search"]}
    if "sandbox" in settings:
        settings["sandbox"] = {"readable": [], "environment": [], "gpu": False, **settings["sandbox"]}
    if "sft_labels" in settings:
        settings = _PREPARE_BEFORE | settings
    return settings


def _upgraded_settings(recorded: Mapping[str, Any]) -> dict[str, Any]:
    """The settings in a format 1 `run.json`, as today's code would record the same run."""
    settings = _with_later_settings(recorded)
    if "search" in settings:
        settings |= _OBJECTIVE
        settings["search"] = {"choose": "islands", **settings["search"]}
        request = _NOT_SENT if settings["endpoint"]["model"] and "learn" not in settings else {}
        settings["endpoint"] = {**settings["endpoint"], "request": json.dumps(request, sort_keys=True)}
    if "trainer" in settings:  # the other keys had no effect
        settings["trainer"] = {key: value for key, value in settings["trainer"].items() if key in TRAINER_KEYS}
    return settings


def as_before_start[Config: SearchConfig | TestTimeRL](config: Config) -> Config:
    """A search's config with the defaults from before the `start` setting, to go on with work that began then."""
    update: dict[str, Any] = {"start": config.start or "short"}
    if isinstance(config, SearchConfig):
        update["tasks"] = [task for name in config.tasks for task in (_OFFLINE_BEFORE if name == "offline" else [name])]
    return config.model_copy(update=update)  # type: ignore[return-value]


def as_in_format_1[Config: SearchConfig | TestTimeRL](config: Config, is_step: bool) -> Config:
    """A search's config with the defaults of eft 0.1, to go on with a folder that it began.

    `is_step` says that the search is a step of a pipeline or a sweep, which did not pass `thinking_like` then.
    """
    search = {"mode": config.search.mode or "diff", "templates": config.search.templates or "openevolve"}
    update: dict[str, Any] = {"search": config.search.model_copy(update=search)}
    if config.metric is None:
        update |= _OBJECTIVE
    if isinstance(config, SearchConfig) and is_step:
        update["thinking_like"] = None
    if isinstance(config, SearchConfig) and config.endpoint.url:
        update["endpoint"] = config.endpoint.model_copy(update={"request": _NOT_SENT | config.endpoint.request})
    return config.model_copy(update=update)  # type: ignore[return-value]


def weights_hash(parts: Sequence[Path]) -> str:
    return digest([digest_files(part.glob("*.safetensors")) for part in parts])


def family_hashes(folder: Path, files: Sequence[Path], todays_data: str) -> tuple[str, str]:
    """The hashes of a family's code and of a task's data `files`. `todays_data` is the hash of all of those files."""
    code = (folder.parent == _CATALOG and _FAMILY_CODE.get(folder.name)) or digest_files(folder.glob("*.py"))
    if folder == _CATALOG / "frontier_cs":  # of a problem's C++ files it took only *.cc
        known = [path for path in files if path.parent.name == "testdata" or path.suffix in (".txt", ".yaml", ".cc")]
        if len(known) < len(files):
            return code, digest_files(known)
    return code, todays_data


def third_party_version(statement: str, program: str, files: Iterable[Path]) -> str:
    return digest(statement, program, digest_files(path for path in files if path.suffix != ".md"))[:12]
