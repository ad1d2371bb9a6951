"""From `model.base` or `model.path` to a folder, without the seconds that importing the models takes."""

import shutil
from pathlib import Path

from filelock import FileLock
from transformers.utils import logging

from eft.machine import cache_dir
from eft.models import hardware
from eft.models.checkpoints import TINY, locate

_TINY_VERSION = 1


def model_folder(weights: str, with_weights: bool = True) -> Path:
    logging.disable_progress_bar()
    if hardware.device().type == "cpu":
        logging.set_verbosity_error()  # it would warn that the CUDA kernels are missing
    return tiny_folder() if weights == TINY else locate(weights, with_weights)


def tiny_folder() -> Path:
    folder = cache_dir("models") / f"tiny-qwen3.5-v{_TINY_VERSION}"
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            from eft.models import tiny

            partial = Path(f"{folder}.partial")
            shutil.rmtree(partial, ignore_errors=True)
            tiny.build(partial)
            partial.rename(folder)
    return folder
