"""Models: finding, loading and exporting them, their chat templates, their memory, and generating with them."""

import logging
import os

# Where torchao is installed, transformers imports it, and it warns of kernels that we do not use.
for _logger in ("torchao", "torch.utils._pytree"):
    logging.getLogger(_logger).setLevel(logging.ERROR)


def claim_device() -> None:
    """Choose this rank's GPU, or the CPU. Call it before importing TRL, since DeepSpeed then picks a device."""
    import torch

    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", "0")))  # else every rank would also open GPU 0
    else:
        os.environ.setdefault("DS_ACCELERATOR", "cpu")
