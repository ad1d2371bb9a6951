"""Lays trained tensors over the base checkpoint, by name.

Saving through the text-only class would drop Qwen3.5's vision tower and multi-token-prediction head, and change
the model's type. Here the base's config and every tensor that was not trained keep their bytes.
"""

import gc
import shutil
from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig

from eft.errors import UserError
from eft.models.chat import generation_prompt, load_tokenizer, stop_tokens
from eft.models.checkpoints import ADAPTER_CONFIG, PROVENANCE
from eft.models.loading import load_model
from eft.models.merging import merged_weight, plain_name
from eft.runs import MANIFEST, read_json, write_json, write_text
from eft.terminal import progress

_HEAD = "lm_head.weight"
_EMBEDDING = "model.embed_tokens.weight"
_INDEX = "model.safetensors.index.json"
_NOT_COPIED = {"README.md", PROVENANCE, MANIFEST, "config.json", _INDEX, "pytorch_model.bin.index.json"}
_SAMPLING = {"do_sample": True, "temperature": 0.7, "top_p": 0.95}  # the paper's
_TOLERANCE = 0.1  # of the logits' spread; merging an adapter rounds differently in bf16


class _Tensors:
    """A folder's tensors by plain name. They are memory-mapped, so only those in use take memory."""

    def __init__(self, folder: Path) -> None:
        tensors = (pair for path in _shards(folder) for pair in _read_shard(path).items())
        self.by_name = {plain_name(name): tensor for name, tensor in tensors}

    def get(self, name: str) -> torch.Tensor | None:
        return self.by_name.get(name)


class _Adapter(_Tensors):
    """A LoRA adapter's factors."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        config = read_json(folder / ADAPTER_CONFIG)
        self._scale: float = config["lora_alpha"] / config["r"]

    def merged(self, name: str, weight: torch.Tensor) -> torch.Tensor:
        """The weight of that name, with the adapter's change to it if there is one."""
        down, up = (self.get(plain_name(name).removesuffix("weight") + f"lora_{side}.weight") for side in "AB")
        if down is None or up is None:
            return weight
        return merged_weight(name, weight, down, up, self._scale)


def _shards(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.safetensors")) or sorted(folder.glob("pytorch_model*.bin"))


def _read_shard(path: Path) -> dict[str, torch.Tensor]:
    if path.suffix == ".safetensors":
        return dict(load_file(path))
    return dict(torch.load(path, "cpu", weights_only=True, mmap=True))


def overlay(parts: Sequence[Path], base: Path, out: Path) -> None:
    """Write the base's tensors and config, with the trained ones in their places. One shard is changed at a time.

    `parts` are the checkpoint's full weights, and then its adapter if it is one.
    """
    full = parts[0]
    adapters = [_Adapter(folder) for folder in parts[1:]]
    trained = _Tensors(full)
    tied = AutoConfig.from_pretrained(full).get_text_config().tie_word_embeddings
    base_names = _Tensors(base).by_name.keys()
    head_is_optional = AutoConfig.from_pretrained(base).get_text_config().tie_word_embeddings
    if homeless := trained.by_name.keys() - base_names - ({_HEAD} if head_is_optional else set()):
        raise UserError(f"{base} is not the base of {parts[-1]}: it has no tensor {min(homeless)}")
    # A head that was tied to the embedding needs a tensor of its own once it has been adapted.
    adapts_head = any(adapter.get("lm_head.lora_A.weight") is not None for adapter in adapters)
    unties = head_is_optional and (adapts_head or not tied)
    shards = _shards(base)
    index: dict[str, tuple[str, int]] = {}  # each tensor's file and bytes
    with progress("Exporting", len(shards)) as advance:
        for shard in shards:
            tensors = _read_shard(shard)
            embedding = next((tensor for name, tensor in tensors.items() if plain_name(name) == _EMBEDDING), None)
            if unties and embedding is not None and _HEAD not in base_names:
                tensors[_HEAD] = embedding
            for name, old in tensors.items():
                new = trained.get(_EMBEDDING if tied and name == _HEAD else plain_name(name))
                if new is not None and new.shape != old.shape:
                    raise UserError(f"{base} is not the base of {parts[-1]}: {name} has another shape")
                weight = old if new is None else new
                for adapter in adapters:
                    weight = adapter.merged(name, weight)
                # Rounded last, since an adapter's small changes would vanish in weights that are rounded already.
                tensors[name] = weight.to(old.dtype, copy=name == _HEAD).contiguous()
            file_name = f"{shard.stem.removeprefix('pytorch_')}.safetensors"
            save_file(tensors, out / file_name, {"format": "pt"})
            index |= {name: (file_name, tensor.nbytes) for name, tensor in tensors.items()}
            advance()
    if len(shards) > 1 or (base / _INDEX).exists():
        places = {name: file_name for name, (file_name, _) in index.items()}
        size = sum(size for _, size in index.values())
        write_json(out / _INDEX, {"metadata": {"total_size": size}, "weight_map": places})
    shutil.copyfile(base / "config.json", out / "config.json")
    if unties:
        config = read_json(base / "config.json")
        for part in (config, config.get("text_config", {})):
            part["tie_word_embeddings"] = False
        write_json(out / "config.json", config)


def copy_description(checkpoint: Path, base: Path, out: Path) -> None:
    """The base's tokenizer and licence, with the trained template and settings that stop and sample."""
    for path in base.iterdir():
        wanted = path.suffix in (".json", ".txt", ".model") or path.name.startswith("LICENSE")
        if wanted and path.is_file() and path.name not in _NOT_COPIED and path.name[0] != ".":
            shutil.copyfile(path, out / path.name)
    tokenizer = load_tokenizer(checkpoint)
    write_text(out / "chat_template.jinja", tokenizer.chat_template)
    path = out / "generation_config.json"
    settings = read_json(path) if path.exists() else {}
    settings.pop("_from_model_config", None)  # with it, transformers would rebuild these from config.json
    configured = settings.get("eos_token_id") or AutoConfig.from_pretrained(base).get_text_config().eos_token_id
    write_json(path, settings | _SAMPLING | {"eos_token_id": stop_tokens(tokenizer, configured)})


def check(checkpoint: Path, out: Path, under: str | None) -> None:
    """Reload the export, and compare its prompt and logits with the checkpoint's. One model is held at a time."""
    messages = [{"role": "user", "content": "Improve this program: print(2 + 2)"}]
    tokenizers = load_tokenizer(out), load_tokenizer(checkpoint)
    ids, trained_ids = (each.encode(generation_prompt(each, messages), return_tensors="pt") for each in tokenizers)
    if not torch.equal(ids, trained_ids):
        raise UserError(f"the base's tokenizer differs from that of {checkpoint}")
    dtype = AutoConfig.from_pretrained(out).dtype or torch.bfloat16
    exported, trained = (_logits(folder, dtype, ids, under) for folder in (out, checkpoint))
    if not (exported - trained).square().mean().sqrt() <= _TOLERANCE * trained.std():
        raise UserError(f"the export does not compute what {checkpoint} does, so nothing was written")


def _logits(folder: Path, dtype: torch.dtype, ids: torch.Tensor, under: str | None) -> torch.Tensor:
    gc.collect()
    with torch.no_grad():
        logits: torch.Tensor = load_model(folder, dtype, attention="sdpa", under=under)(ids).logits
    return logits.float()
