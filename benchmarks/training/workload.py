"""The models and samples that every contender trains on."""

import random
import subprocess
import sys
from pathlib import Path
from typing import Any

import torch
from transformers import Qwen3_5ForCausalLM

from benchmarks import finch_like
from eft.models import hardware
from eft.models.chat import load_tokenizer
from eft.models.checkpoints import locate
from eft.models.shapes import known_architectures, qwen3_5
from eft.models.tiny import build_tokenizer

SHAPES = {
    # The 2B model at a quarter of its width and a third of its depth, with the head's share of the weights kept.
    "qwen3.5-mini": qwen3_5(8, 512, 1536, (2, 1), (4, 4), vocab_size=20480, tie_word_embeddings=True),
    "qwen3.5-2b": known_architectures()["Qwen/Qwen3.5-2B"],
    "qwen3.5-9b": known_architectures()["Qwen/Qwen3.5-9B"],
}
SMOLLM = "smollm2-135m"


def make_model(name: str, folder: Path) -> Path:
    """Qwen3.5's shapes get random weights, so they need no download."""
    return locate("HuggingFaceTB/SmolLM2-135M-Instruct") if name == SMOLLM else random_model(SHAPES[name], folder)


def random_model(config: Any, folder: Path) -> Path:
    torch.manual_seed(0)
    with hardware.device():
        Qwen3_5ForCausalLM._from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    torch.cuda.empty_cache()
    build_tokenizer().save_pretrained(folder)
    return folder


def make_data(model: Path, folder: Path, count: int, divisor: float) -> Path:
    """`count` samples, half Imp and half Reg, of the paper's lengths over `divisor`. Both stages use them all."""
    tokenizer = load_tokenizer(model)
    stream = random.Random(0)
    pieces = (tokenizer.decode([token]) for token in range(1000, 4000))
    words = [piece for piece in pieces if piece[:1] == " " and piece[1:].isalpha() and piece.isascii()]
    rows = []
    for number, (prompt, reply) in enumerate(finch_like.lengths(count, seed=0, divisor=divisor)):
        user, response = ("".join(stream.choices(words, k=max(size, 1))).strip() for size in (prompt - 20, reply - 2))
        rows.append(
            finch_like.row("task", "run", number, ["Improve.", user, "", response, "a", "b"], (1, 2 * (number % 2)))
        )
    finch_like.write(folder / "rows.parquet", rows)
    overrides = [f"sources={folder / 'rows.parquet'}", "sft_labels=[imp,reg]", f"out={folder / 'prepared'}"]
    subprocess.run([sys.executable, "-m", "eft", "prepare", *overrides], check=True, capture_output=True)
    return folder / "prepared"
