"""Everything that needs torch: tokenising, training, exporting and generating."""

import os

import torch

if not torch.cuda.is_available():
    os.environ.setdefault("DS_ACCELERATOR", "cpu")  # DeepSpeed reads it on import, and TRL imports DeepSpeed
