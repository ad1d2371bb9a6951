"""tiny-qwen3.5: the real architecture, checkpoint layout and chat template in miniature, with seeded weights."""

from importlib.resources import files
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from transformers import Qwen3_5Config, Qwen3_5ForConditionalGeneration, Qwen3_5Tokenizer

from eft.models.thinking import tiny_template

_TEXT = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 4,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 32,
    "linear_num_key_heads": 1,
    "linear_num_value_heads": 2,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "max_position_embeddings": 262144,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1e7, "mrope_section": [2, 1, 1]},
}
_VISION = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "num_position_embeddings": 16}
_VISION_TOKENS = {
    "image_token_id": "<|image_pad|>",
    "video_token_id": "<|video_pad|>",
    "vision_start_token_id": "<|vision_start|>",
    "vision_end_token_id": "<|vision_end|>",
}


def build_tokenizer() -> Any:
    # Any fixed body of code and prose will do, and OpenEvolve's version is pinned.
    corpus = [path.read_text(encoding="utf-8") for path in sorted(Path(str(files("openevolve"))).rglob("*.py"))]
    special = ["<|im_start|>", "<|im_end|>", *_VISION_TOKENS.values()]
    tokenizer = Qwen3_5Tokenizer().train_new_from_iterator(
        corpus, 4094, new_special_tokens=special, show_progress=False
    )
    tokenizer.add_tokens(["<think>", "</think>"])
    tokenizer.eos_token = "<|im_end|>"
    tokenizer.chat_template = tiny_template()
    return tokenizer


def build(folder: Path, **other_sizes: int) -> None:
    tokenizer = build_tokenizer()
    token = tokenizer.convert_tokens_to_ids
    config = Qwen3_5Config(
        # As in the real config, the end token is not the one that ends a turn.
        text_config=_TEXT | other_sizes | {"vocab_size": len(tokenizer), "eos_token_id": token("<|endoftext|>")},
        vision_config=_VISION | {"out_hidden_size": _TEXT["hidden_size"]},
        **{key: token(text) for key, text in _VISION_TOKENS.items()},
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        Qwen3_5ForConditionalGeneration(config).save_pretrained(folder)
        # transformers has no class for the multi-token-prediction head, which the real checkpoints carry.
        weights = load_file(folder / "model.safetensors") | {"mtp.fc.weight": torch.randn(64, 128) / 50}
    save_file(
        {name: tensor.clone() for name, tensor in weights.items()}, folder / "model.safetensors", {"format": "pt"}
    )
    tokenizer.save_pretrained(folder)
