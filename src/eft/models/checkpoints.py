"""Model folders: finding one, hashing its weights, and the record of what it was trained on."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from eft.errors import UserError
from eft.hub import download, is_hub_id
from eft.identity import digest, digest_files
from eft.runs import FORMAT, read_json, write_json

PROVENANCE = "eft.json"
TINY = "builtin:tiny-qwen3.5"
ADAPTER_CONFIG = "adapter_config.json"
_DESCRIPTION_FILES = ["*.json", "*.txt", "*.jinja", "*.model", "LICENSE*"]


@dataclass(frozen=True)
class Provenance:
    """Travels with a checkpoint through KTO and export to every evaluation of it."""

    name: str
    base: str  # the weights that the first stage started from
    thinking: bool = False
    stages: list[dict[str, Any]] = field(default_factory=list)
    tasks: list[str] = field(default_factory=list)
    held_out_included: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, folder: Path) -> "Provenance | None":
        if not (folder / PROVENANCE).is_file():
            return None
        fields = read_json(folder / PROVENANCE)
        if fields.pop("format") > FORMAT:
            raise UserError(f"{folder} was written by a newer eft")
        return cls(**fields)

    @classmethod
    def of(cls, folder: Path, weights: str, name: str) -> "Provenance":
        """That of the `weights` in `folder`, or a new one under `name` if we did not train them."""
        return cls.read(folder) or cls(name, str(folder) if Path(weights).expanduser().exists() else weights)

    def after(self, stage: dict[str, Any], tasks: Iterable[str], held_out: Iterable[str]) -> "Provenance":
        suffix = "" if stage["stage"] == "sft" else f"-{stage['stage'].upper()}"
        return replace(
            self,
            name=self.name.removesuffix(suffix) + suffix,
            stages=[*self.stages, stage],
            tasks=sorted({*self.tasks, *tasks}),
            held_out_included=sorted({*self.held_out_included, *held_out}),
        )

    def write(self, folder: Path) -> None:
        write_json(folder / PROVENANCE, {"format": FORMAT, **asdict(self)})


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
    return download(weights, "model", _DESCRIPTION_FILES + ["*.safetensors"] * with_weights, skip="*/*")


def layers(folder: Path) -> list[Path]:
    """The folders that make up a model: itself, or the weights under an adapter and then the adapter."""
    if not (folder / ADAPTER_CONFIG).is_file():
        return [folder]
    return [*layers(locate(read_json(folder / ADAPTER_CONFIG)["base_model_name_or_path"])), folder]


def hash_weights(folder: Path) -> str:
    return digest([digest_files(layer.glob("*.safetensors")) for layer in layers(folder)])


def describe_weights(weights: str) -> dict[str, Any]:
    if weights == TINY:
        return {"name": weights}
    folder = locate(weights)
    described = {"name": weights, "weights_hash": hash_weights(folder)}
    if provenance := Provenance.read(folder):
        return described | {key: getattr(provenance, key) for key in ("name", "tasks", "held_out_included")}
    return described
