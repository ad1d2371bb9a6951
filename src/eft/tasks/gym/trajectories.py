"""An episode's steps as feedback: a few lines for a prompt, or whole files for an agent's workspace."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from eft.tasks.gym.player import listed

Step = tuple[Any, Any, Any, Any, Any, Any]
_FIELDS = ("obs", "action", "reward", "terminated", "truncated", "info")

_GLIMPSED_STEPS = 6
_MAX_INLINE = 256  # numbers of one array; MiniGrid's view has 147


def glimpse(steps: Sequence[Step]) -> str:
    """Evenly spaced steps, the first and the last among them."""
    chosen = sorted({round(place * (len(steps) - 1) / (_GLIMPSED_STEPS - 1)) for place in range(_GLIMPSED_STEPS)})
    return "\n".join(
        "t={} obs={} action={} reward={}".format(t, *map(_short, steps[t][:3])) for t in (chosen if steps else [])
    )


def _short(value: Any) -> str:
    if isinstance(value, np.ndarray) and value.size > _MAX_INLINE:
        return f"<array of shape {value.shape}>"
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key}: {_short(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_short, value))}]"
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def episode_folder(feedback: Path, index: int) -> Path:
    return feedback / "episodes" / f"ep_{index:03}"


def write(steps: Sequence[Step], feedback: Path, index: int) -> None:
    """A line per step. Large arrays go to observations.npz, and the line says where."""
    folder = episode_folder(feedback, index)
    folder.mkdir(parents=True)
    arrays: dict[str, Any] = defaultdict(list)

    def inline(value: Any, key: str) -> Any:
        if isinstance(value, Mapping):
            return {name: inline(item, f"{key}.{name}") for name, item in value.items()}
        if not (isinstance(value, np.ndarray) and value.size > _MAX_INLINE):
            return value
        arrays[key].append(value)
        return {"type": "External", "file": "observations.npz", "key": key, "index": len(arrays[key]) - 1}

    with (folder / "trajectory.jsonl").open("w", encoding="utf-8") as file:
        for t, (observation, *rest) in enumerate(steps):
            row = dict(zip(_FIELDS, [inline(observation, "obs"), *rest], strict=True))
            file.write(json.dumps({"t": t, **row}, default=listed) + "\n")
    if arrays:
        np.savez_compressed(folder / "observations.npz", **arrays)
