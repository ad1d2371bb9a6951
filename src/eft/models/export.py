"""Lays trained tensors over the base checkpoint, by name.

Saving through the text-only class would drop Qwen3.5's vision tower and multi-token-prediction head, and change
the model's type. Here the base's config and every tensor that was not trained keep their bytes.
"""

import gc
import shutil
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from transformers import AutoConfig

from eft.errors import UserError
from eft.models.chat import generation_prompt, load_tokenizer, stop_tokens
from eft.models.checkpoints import ADAPTER_CONFIG, PROVENANCE, layers
from eft.models.loading import load_model
from eft.runs import MANIFEST, read_json, write_json, write_text
from eft.terminal import progress

_HEAD, _EMBEDDING = "lm_head.weight", "model.embed_tokens.weight"
_NOT_COPIED = {"README.md", PROVENANCE, MANIFEST}
_SAMPLING = {"do_sample": True, "temperature": 0.7, "top_p": 0.95}  # the paper's
_TOLERANCE = 0.1  # of the logits' spread; merging an adapter rounds differently in bf16


def plain_name(name: str) -> str:
    """A tensor's name without the prefixes that differ between hub, ZeRO-3, one-process and adapter saves."""
    return name.removeprefix("base_model.model.").replace("language_model.", "")


class _Tensors:
    """A folder's tensors by plain name, read one at a time."""

    def __init__(self, folder: Path) -> None:
        files: list[Any] = [safe_open(path, "pt") for path in sorted(folder.glob("*.safetensors"))]
        self.places = {plain_name(name): (file, name) for file in files for name in file.keys()}  # noqa: SIM118

    def get(self, name: str) -> torch.Tensor | None:
        file, stored = self.places.get(name, (None, None))
        return file.get_tensor(stored) if file else None


def overlay(checkpoint: Path, base: Path, out: Path) -> None:
    """One of the base's shards is in memory at a time."""
    full, *adapters = layers(checkpoint)
    trained, tied = _Tensors(full), AutoConfig.from_pretrained(full).get_text_config().tie_word_embeddings
    if homeless := trained.places.keys() - _Tensors(base).places.keys() - ({_HEAD} if tied else set()):
        raise UserError(f"{base} is not the base of {checkpoint}: it has no tensor {min(homeless)}")
    if tied and any(_Tensors(adapter).get("lm_head.lora_A.weight") is not None for adapter in adapters):
        raise UserError(
            f"{checkpoint} adapts a head that {base} ties to its embedding, so the two cannot be merged in that "
            "layout; serve it as an adapter, or train it with lora_head=false"
        )
    shards = sorted(base.glob("*.safetensors"))
    with progress("Exporting", len(shards)) as advance:
        for shard in shards:
            with safe_open(shard, "pt") as file:
                tensors, metadata = {name: file.get_tensor(name) for name in file.keys()}, file.metadata()  # noqa: SIM118
            for name, old in tensors.items():
                new = trained.get(_EMBEDDING if tied and name == _HEAD else plain_name(name))
                if new is not None and new.shape != old.shape:
                    raise UserError(f"{base} is not the base of {checkpoint}: {name} has another shape")
                tensors[name] = (old if new is None else new).to(old.dtype, copy=tied and name == _HEAD)
            for adapter in adapters:
                _merge(adapter, tensors)
            save_file(tensors, out / shard.name, metadata)
            advance()


def _merge(adapter: Path, tensors: dict[str, torch.Tensor]) -> None:
    config, factors = read_json(adapter / ADAPTER_CONFIG), _Tensors(adapter)
    for name, weight in tensors.items():
        down, up = (factors.get(plain_name(name).removesuffix("weight") + f"lora_{side}.weight") for side in "AB")
        if down is not None and up is not None:
            change = config["lora_alpha"] / config["r"] * up.float() @ down.float()
            tensors[name] = (weight.float() + change).to(weight.dtype)


def copy_description(checkpoint: Path, base: Path, out: Path) -> None:
    """The base's config, tokenizer and licence, with the trained template and settings that stop and sample."""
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


def check(checkpoint: Path, out: Path) -> None:
    """Reload the export, and compare its prompt and logits with the checkpoint's. One model is held at a time."""
    messages = [{"role": "user", "content": "Improve this program: print(2 + 2)"}]
    tokenizers = load_tokenizer(out), load_tokenizer(checkpoint)
    ids, trained_ids = (each.encode(generation_prompt(each, messages), return_tensors="pt") for each in tokenizers)
    if not torch.equal(ids, trained_ids):
        raise UserError(f"the base's tokenizer differs from that of {checkpoint}")
    dtype = AutoConfig.from_pretrained(out).dtype or torch.bfloat16
    exported, trained = (_logits(folder, dtype, ids) for folder in (out, checkpoint))
    if not (exported - trained).square().mean().sqrt() <= _TOLERANCE * trained.std():
        raise UserError(f"the export does not compute what {checkpoint} does, so nothing was written")


def _logits(folder: Path, dtype: torch.dtype, ids: torch.Tensor) -> torch.Tensor:
    gc.collect()
    with torch.no_grad():
        logits: torch.Tensor = load_model(folder, dtype, attention="sdpa")(ids).logits
    return logits.float()
