"""Serving a checkpoint with vLLM."""

from pathlib import Path

from eft.runs import read_json


def serve_command(folder: Path) -> list[str]:
    config = read_json(folder / "config.json")
    command = ["vllm", "serve", str(folder), "--enable-prefix-caching"]
    if config.get("model_type", "").startswith("qwen3"):
        command += ["--reasoning-parser", "qwen3"]
    if "vision_config" in config:
        command.append("--language-model-only")
    return command
