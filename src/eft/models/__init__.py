"""Models: finding, loading and exporting them, their chat templates, their memory, and generating with them."""

import logging
import os

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # TRL and transformers would report what they run

# After each operation on the CPU, torch's OpenMP threads spin before they sleep: by default 300,000 times, or some
# milliseconds. Where other programs use the cores, the spinning keeps out the very thread that is being waited for.
# A hundredth of that still bridges the gap between two operations. libgomp reads this once, when torch is imported.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")

# Where torchao is installed, transformers imports it, and it warns of kernels that we do not use.
for _logger in ("torchao", "torch.utils._pytree"):
    logging.getLogger(_logger).setLevel(logging.ERROR)


def claim_device() -> None:
    """Choose this rank's GPU, or the CPU. Call it before importing TRL, since DeepSpeed then picks a device."""
    import torch

    if torch.cuda.is_available():
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", "0")))  # else every rank would also open GPU 0
        # On Hopper PyTorch would pick it, and it builds a graph for every shape. `attention` uses it for a few.
        torch.backends.cuda.enable_cudnn_sdp(False)
    else:
        os.environ.setdefault("DS_ACCELERATOR", "cpu")
