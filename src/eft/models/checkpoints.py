"""Model folders: finding one, hashing it, and the record of what it was trained on and from."""

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from eft import migration
from eft.errors import UserError
from eft.identity import digest, digest_folder, flatten
from eft.machine import cache_dir
from eft.models.hub import download, is_hub_id
from eft.runs import FORMAT, read_json, write_json

PROVENANCE = "eft.json"
TINY = "builtin:tiny-qwen3.5"
ADAPTER_CONFIG = "adapter_config.json"
_DESCRIPTION_FILES = ["*.json", "*.txt", "*.jinja", "*.model", "LICENSE*"]
# What a model computes depends on the first files, and what it is asked and when it stops on the second.
_WEIGHT_FILES = ["*.safetensors", "*model*.bin", "config.json", ADAPTER_CONFIG]
_TEXT_FILES = ["*token*.json", "*.model", "vocab.*", "merges.txt", "chat_template.*", "generation_config.json"]


@dataclass(frozen=True)
class Link:
    """How a checkpoint finds weights that it depends on, also after both have moved."""

    path: str  # a folder or a hub id
    hash: str
    relative: str | None = None  # the same folder, from the checkpoint's

    @classmethod
    def to(cls, weights: str, folder: Path) -> Self:
        return cls(weights if is_hub_id(weights) or weights == TINY else str(folder), _hash(folder, _WEIGHT_FILES))

    def follow(self, checkpoint: Path, given: str | None = None) -> str | None:
        """The folder or hub id that has these weights now, if any."""
        if self.path == TINY:
            return TINY
        beside = self.relative and os.path.normpath(checkpoint / self.relative)
        for place in filter(None, [given, self.path, beside]):
            exists = is_hub_id(place) or (Path(place).expanduser() / "config.json").is_file()
            if exists and _hash(locate(place), _WEIGHT_FILES) == self.hash:
                return place
        return None


@dataclass(frozen=True)
class Provenance:
    """A checkpoint's eft.json. It travels through KTO and export to every evaluation of the checkpoint."""

    name: str
    base: str  # the weights that the first stage started from
    thinking: bool = False
    stages: list[dict[str, Any]] = field(default_factory=list)
    tasks: list[str] = field(default_factory=list)
    held_out_included: list[str] = field(default_factory=list)
    links: dict[str, Link] = field(default_factory=dict)  # "base", and for an adapter "adapted"; none in format 1

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        if not (folder / PROVENANCE).is_file():
            return None
        fields = read_json(folder / PROVENANCE)
        if fields.pop("format") > FORMAT:
            raise UserError(f"{folder} was written by a newer eft")
        links = {name: Link(**link) for name, link in fields.pop("links", {}).items()}
        return cls(**fields, links=links)

    @classmethod
    def starting_from(cls, folder: Path, weights: str, name: str, adapter: bool) -> Self:
        """For training the `weights` in `folder`, or an `adapter` on them. `name` is used if we did not train them."""
        provenance = cls.read(folder)
        links = {}
        if provenance is None:
            links["base"] = Link.to(weights, model_parts(folder)[0])
            provenance = cls(name, links["base"].path)
        elif base := provenance.links.get("base"):
            links["base"] = replace(base, path=base.follow(folder) or base.path)
        if adapter:
            adapted = model_parts(folder)[0]
            links["adapted"] = Link.to(weights if adapted == folder and weights != TINY else str(adapted), adapted)
        return replace(provenance, links=links)

    @property
    def hold_out(self) -> list[str]:
        """The names and patterns of the user's own tasks that any stage held out."""
        return [pattern for stage in self.stages for pattern in stage.get("choices", {}).get("hold_out", [])]

    def after(
        self,
        stage: dict[str, Any],
        tasks: Iterable[str],
        held_out: Iterable[str],
        choices: Mapping[str, Any] | None = None,
    ) -> Self:
        """The provenance after one more stage. `choices` are its settings of data and training, as JSON values."""
        suffix = "" if stage["stage"] == "sft" else f"-{stage['stage'].upper()}"
        return replace(
            self,
            name=self.name.removesuffix(suffix) + suffix,
            stages=[*self.stages, stage | {"choices": dict(choices)} if choices else stage],
            tasks=sorted({*self.tasks, *tasks}),
            held_out_included=sorted({*self.held_out_included, *held_out}),
        )

    def choices_as_text(self) -> list[tuple[str, str, str]]:
        """Each stage's name with each of its choices, as the dotted key and the value that a command line takes."""
        return [
            (stage["stage"], key, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
            for stage in self.stages
            for key, value in flatten(stage.get("choices", {}))
        ]

    def write(self, folder: Path, final_place: Path | None = None) -> None:
        """`final_place` is where the folder will be moved, if that is at another depth."""
        links = dict(self.links)
        for name, link in links.items():
            if Path(link.path).is_absolute() and not Path(link.path).is_relative_to(cache_dir("")):
                links[name] = replace(link, relative=os.path.relpath(link.path, (final_place or folder).resolve()))
        write_json(folder / PROVENANCE, {"format": FORMAT, **asdict(replace(self, links=links))})


@dataclass(frozen=True)
class ModelDescription:
    """Who wrote a search's children, as results.json records it."""

    name: str
    weights_hash: str | None = None
    tasks: list[str] | None = None  # that it was trained on; None if we did not train it
    held_out_included: list[str] = field(default_factory=list)
    answered_by: str | None = None  # the name that a server gave in its replies

    @classmethod
    def of(cls, weights: str) -> Self:
        if weights == TINY:
            return cls(weights)
        folder = locate(weights)
        provenance = Provenance.read(folder)
        if provenance is None:
            return cls(weights, hash_model(folder))
        return cls(provenance.name, hash_model(folder), provenance.tasks, provenance.held_out_included)


def locate(weights: str, with_weights: bool = True) -> Path:
    """The local folder for a path or a hub id, downloaded if need be."""
    path = Path(weights).expanduser()
    if (path / "config.json").is_file() or (path / ADAPTER_CONFIG).is_file():
        return path.resolve()
    if path.exists():
        hint = f"; did you mean {path / 'model'}?" if (path / "model").is_dir() else ""
        raise UserError(f"{path} is not a model folder, for it has no config.json{hint}")
    if not is_hub_id(weights):
        raise UserError(f"model folder {path} does not exist")
    patterns = [*_DESCRIPTION_FILES, "*.safetensors"] if with_weights else _DESCRIPTION_FILES
    return download(weights, "model", patterns, skip="*/*")


def model_parts(folder: Path, base: str | None = None) -> list[Path]:
    """The folders that make up a model: itself, or the weights under an adapter and then the adapter.

    `base` is one more place to look for those weights.
    """
    if not (folder / ADAPTER_CONFIG).is_file():
        return [folder]
    provenance = Provenance.read(folder)
    if link := provenance and provenance.links.get("adapted"):
        place = link.follow(folder, base)
        if place is None:
            raise UserError(
                f"{folder} is an adapter for the weights that were in {link.path}, which have moved or changed; "
                "put them back, or name their place with `eft export base=`"
            )
    else:  # someone else's adapter, or one of format 1: there is no hash to check
        place = read_json(folder / ADAPTER_CONFIG)["base_model_name_or_path"]
        if base and not (is_hub_id(place) or Path(place).exists()):
            place = base
    return [*model_parts(locate(place)), folder]


def refuse_adapter(folder: Path) -> None:
    if (folder / ADAPTER_CONFIG).exists():
        raise UserError(f"{folder} is an adapter; merge it with `eft export` first")


def hash_model(folder: Path, base: str | None = None) -> str:
    """A hash of all that a model's replies depend on: its weights, config, tokenizer and chat template."""
    return digest([_hash(layer, _WEIGHT_FILES + _TEXT_FILES) for layer in model_parts(folder, base)])


def hash_in_format_1(weights: str, base: str | None = None) -> str:
    return migration.weights_hash(model_parts(locate(weights), base))


def _hash(folder: Path, patterns: list[str]) -> str:
    return digest_folder(folder, {path for pattern in patterns for path in folder.glob(pattern)})
