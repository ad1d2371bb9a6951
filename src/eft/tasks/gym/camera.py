"""Takes a few evenly spaced frames of an episode, without a screen."""

import os
from pathlib import Path
from typing import Any

from PIL import Image

_MOST_FRAMES = 8  # before the last one
_PIXELS = 240  # of a frame's longer side
_JPEG_QUALITY = 70


def draw_off_screen() -> None:
    """Have this process's simulators draw in memory. SDL's "dummy" driver would turn highway-env's drawing off."""
    os.environ |= {"SDL_VIDEODRIVER": "offscreen", "SDL_AUDIODRIVER": "dummy"}
    os.environ.setdefault("MUJOCO_GL", "egl")


class Camera:
    """An episode's length is not known until it ends, so every second frame is dropped whenever there are too many."""

    def __init__(self, env: Any) -> None:
        self._env = env
        self._stride = 1
        self._frames: dict[int, Image.Image] = {}  # by step

    def see(self, step: int) -> None:
        if step == self._stride * _MOST_FRAMES:
            self._stride *= 2
            self._frames = {kept: frame for kept, frame in self._frames.items() if kept % self._stride == 0}
        if step % self._stride == 0:
            self._take(step)

    def save(self, last_step: int, folder: Path) -> None:
        """Add the state that the episode ended in, and write each frame under the number of its step."""
        self._take(last_step)
        folder.mkdir(parents=True, exist_ok=True)
        for step, frame in self._frames.items():
            frame.save(folder / f"{step:04}.jpg", quality=_JPEG_QUALITY, optimize=True)

    def _take(self, step: int) -> None:
        frame = Image.fromarray(self._env.render()).convert("RGB")
        frame.thumbnail((_PIXELS, _PIXELS))
        self._frames[step] = frame
