"""Everything that needs torch: tokenising, training, exporting and generating."""

import logging
import os

import torch

if torch.cuda.is_available():
    torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", "0")))  # else every rank would also open GPU 0
else:
    os.environ.setdefault("DS_ACCELERATOR", "cpu")  # DeepSpeed reads it on import, and TRL imports DeepSpeed

# Where torchao is installed, transformers imports it, and it warns of kernels that we do not use.
for name in ("torchao", "torch.utils._pytree"):
    logging.getLogger(name).setLevel(logging.ERROR)
