"""The architectures of the paper's base models, for trying a machine without downloading them."""

from typing import Any

from transformers import Qwen3_5TextConfig, Qwen3Config


def qwen3_5(
    layers: int, hidden: int, mlp: int, heads: tuple[int, int], delta_heads: tuple[int, int], **others: Any
) -> Any:
    """`heads` are attention's query and key heads, and `delta_heads` the delta net's key and value heads."""
    return Qwen3_5TextConfig(
        num_hidden_layers=layers,
        hidden_size=hidden,
        intermediate_size=mlp,
        num_attention_heads=heads[0],
        num_key_value_heads=heads[1],
        linear_num_key_heads=delta_heads[0],
        linear_num_value_heads=delta_heads[1],
        **others,
    )


def known_architectures() -> dict[str, Any]:
    """Each text model's config by its hub id, with the sizes of its published config.json."""
    return {
        "Qwen/Qwen3.5-2B": qwen3_5(24, 2048, 6144, (8, 2), (16, 16), tie_word_embeddings=True),
        "Qwen/Qwen3.5-4B": qwen3_5(32, 2560, 9216, (16, 4), (16, 32), tie_word_embeddings=True),
        "Qwen/Qwen3.5-9B": qwen3_5(32, 4096, 12288, (16, 4), (16, 32)),
        "Qwen/Qwen3-8B": Qwen3Config(num_hidden_layers=36, intermediate_size=12288, num_key_value_heads=8),
    }
