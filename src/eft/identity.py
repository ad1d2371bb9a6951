"""The one place that decides whether two pieces of work are the same: by content, and never by a path."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any, Self

import xxhash

from eft.config import Settings

# Settings that are no part of a result. They are not recorded, and a command may resume with others.
_FREE_TO_CHANGE: Any = {
    **dict.fromkeys("out dry_run workers wandb push_to_hub private thinking_like".split(), True),
    **dict.fromkeys("serve generation_batch vllm_memory token_cap agent_timeout agents_at_once".split(), True),
    "tokens_per_second": True,
    **dict.fromkeys("micro_batch_tokens memory_gb recompute zero compile gpus".split(), True),
    **dict.fromkeys(
        "data chat_data sft_out checkpoint task_data upstream".split(), True
    ),  # their content is among the inputs
    "endpoint": {"url", "key_env", "concurrency", "timeout", "retries", "same_model"},
    "sandbox": {"workers", "cluster"},
    "trainer": {"save_steps", "save_total_limit", "logging_steps", "eval_steps"},
}
# Settings that say where an input is. They are recorded, but what is compared is the input's content.
_PLACES = ("model.base", "model.path", "base", "sources", "tasks", "task", "python", "program", "sandbox.readable")
_NOT_COMPARED = (*_PLACES, "dry_run")  # format 1 recorded dry_run
# How much a run that can grow does: these settings, and the tasks by which these inputs are listed.
_EXTENT = ("iterations", "seeds")
_BY_TASK = ("tasks", "prompts")


@dataclass(frozen=True)
class Identity:
    """Everything that can change a stage's output."""

    stage: str
    settings: Mapping[str, Any] = field(default_factory=dict)
    inputs: Mapping[str, Any] = field(default_factory=dict)  # hashes; one that is not known yet is left out
    inputs_in_format_1: Callable[[], Mapping[str, Any]] | None = None  # the hashes that eft 0.1 would have recorded
    ignored: tuple[str, ...] = ()  # settings that have no effect beside the others, or are not known yet
    grows: bool = False  # with other iterations, seeds or tasks it is the same work, but for its extent

    @classmethod
    def of(
        cls,
        stage: str,
        config: Settings,
        inputs: Mapping[str, Any],
        inputs_in_format_1: Callable[[], Mapping[str, Any]] | None = None,
    ) -> Self:
        settings = config.model_dump(mode="json", exclude=_FREE_TO_CHANGE)
        return cls(stage, settings, inputs, inputs_in_format_1, tuple(config.without_effect()))

    def changed_settings(self, recorded: Mapping[str, Any]) -> list[str]:
        extent = _EXTENT if self.grows else ()
        return _changes(recorded, self.settings, ignored=(*_NOT_COMPARED, *self.ignored, *extent))

    def changed_inputs(self, recorded: Mapping[str, Any], in_format_1: bool) -> list[str]:
        now = self._inputs(in_format_1)
        before: dict[str, Any] = {name: recorded.get(name) for name in now}
        for name in now.keys() & _BY_TASK if self.grows else ():
            # A task that only one side has is a matter of extent.
            either = now[name] | (before[name] or {})
            before[name] = either
            now[name] = either | now[name]
        return _changes(before, now, ignored=())

    def has_another_extent(self, manifest: Mapping[str, Any]) -> bool:
        """Whether the run.json of this same work has other iterations, seeds or tasks."""
        return self.grows and (
            any(manifest["config"][key] != self.settings[key] for key in _EXTENT)
            or manifest["inputs"]["tasks"].keys() != self.inputs["tasks"].keys()
        )

    def with_our_extent(self, manifest: Mapping[str, Any]) -> dict[str, Any]:
        """An older run.json with these iterations, seeds and tasks, and otherwise as it was."""
        if not self.has_another_extent(manifest):
            return dict(manifest)
        settings = {key: self.settings[key] for key in (*_EXTENT, "tasks")}
        inputs = {name: value for name, value in self._inputs(manifest["format"] == 1).items() if name in _BY_TASK}
        return {**manifest, "config": manifest["config"] | settings, "inputs": manifest["inputs"] | inputs}

    def _inputs(self, in_format_1: bool) -> dict[str, Any]:
        if in_format_1:
            return dict(self.inputs_in_format_1()) if self.inputs_in_format_1 else {}
        return dict(self.inputs)


def _changes(old: Mapping[str, Any], new: Mapping[str, Any], ignored: Iterable[str]) -> list[str]:
    before = dict(flatten(old))
    now = dict(flatten(new))
    return [
        f"{key} was {before.get(key)}, now {now.get(key)}"
        for key in sorted(before.keys() | now.keys())
        if before.get(key) != now.get(key) and not is_under(key, ignored)
    ]


def flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested settings as pairs of a dotted key and a value."""
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def is_under(key: str, groups: Iterable[str]) -> bool:
    """Whether a dotted key is one of `groups`, or lies inside one."""
    return any(key == group or key.startswith(f"{group}.") for group in groups)


def digest(*values: object) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(values, sort_keys=True).encode())


def sampling_seed(*values: object) -> int:
    """A seed that these values alone decide, and that any server takes."""
    return int(digest(*values), 16) % 2**31


def digest_text(text: str) -> int:
    """A quick hash, to look a program up by without keeping it."""
    return xxhash.xxh3_128_intdigest(text.encode(errors="surrogatepass"))


def digest_files(paths: Iterable[Path]) -> str:
    """A hash of the files' contents, whatever they are called."""
    state = xxhash.xxh3_128()
    for path in sorted(paths):
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: state)
    return state.hexdigest()


def digest_lines(path: Path) -> str:
    """A hash of a file's lines, whatever their order."""
    with path.open("rb", buffering=1 << 20) as file:
        lines = iter(partial(file.readline, 1 << 24), b"")
        return digest(sum(map(xxhash.xxh3_128_intdigest, lines)))


def digest_folder(folder: Path, paths: Iterable[Path]) -> str:
    """A hash of some files in `folder`: their contents and their names within it, but not where the folder is."""
    return digest({str(path.relative_to(folder)): digest_file(path) for path in paths})


def digest_file(path: Path) -> str:
    """A hash of a file's content, which is read once for as long as it stays the same."""
    status = path.stat()
    return _digest_once(path, status.st_ino, status.st_size, status.st_ctime_ns)


@cache
def _digest_once(path: Path, *state_of_the_file: int) -> str:
    """Weights take seconds to read, and one command asks for their hash several times."""
    return digest_files([path])
