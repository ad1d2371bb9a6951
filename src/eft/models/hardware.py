"""The processes and devices of this job."""

import os
import resource
import warnings
from typing import Any

import psutil
import torch
import torch.distributed as dist

from eft.errors import UserError, first_line
from eft.machine import gpu_count
from eft.models import claim_device, internals

GB = 2**30

_CPU_BUFFERS = 0.3 * GB  # what the kernels and the trainer add once training starts
_PEAK_BF16_FLOPS = {
    "H100 PCIe": 756e12,
    "H100 NVL": 835e12,
    "H200 NVL": 835e12,
    "H100": 989e12,
    "H200": 989e12,
    "A100": 312e12,
}  # dense; NVIDIA's data sheets

claim_device()  # for the stages that run in one process, and so do not call it themselves
_last_collective: Any = None  # kept until the process ends; see `leave_ranks`


def world_size() -> int:
    return int(os.environ.get("WORLD_SIZE", "1"))


def rank() -> int:
    return int(os.environ.get("RANK", "0"))


def device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
    return torch.device("cpu")


def require_usable_gpus() -> None:
    """Refuse to run on the CPU of a machine that has GPUs, unless the user asked for that."""
    asked_for_the_cpu = os.environ.get("ACCELERATE_USE_CPU", "").lower() == "true"
    if torch.cuda.is_available() or asked_for_the_cpu or not gpu_count():
        return
    if torch.version.cuda is None:
        cause = "it is a build without CUDA"
        remedy = "install a CUDA build of torch"
    else:
        try:
            with warnings.catch_warnings(action="ignore"):
                torch.cuda.init()
            return
        except (RuntimeError, AssertionError) as error:
            cause = f"it is built for CUDA {torch.version.cuda}: {first_line(error)}"
        remedy = "update the NVIDIA driver, or install the build of torch for the CUDA version that nvidia-smi shows"
    raise UserError(
        f"this machine has {gpu_count()} GPU(s), which torch {torch.__version__} cannot use ({cause}); {remedy}. "
        "To use the CPU on purpose, set CUDA_VISIBLE_DEVICES= (empty)"
    )


def has_fast_bf16() -> bool:
    """Whether the device has bf16 instructions. Without them, a CPU emulates bf16 many times slower than fp32."""
    if torch.cuda.is_available():
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return internals.cpu_has_bf16()


def memory_per_rank() -> tuple[float, float]:
    """The bytes that one rank may plan with, less room for libraries' buffers, and its share of all memory."""
    if torch.cuda.is_available():
        free, total = torch.cuda.mem_get_info(device())
        return 0.9 * free, total
    memory = psutil.virtual_memory()
    ranks = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    return 0.8 * memory.available / ranks, memory.total / ranks


def memory_outside_tensors() -> float:
    """Bytes that the interpreter and its libraries take from the budget. On a GPU they take none."""
    return 0 if torch.cuda.is_available() else psutil.Process().memory_info().rss + _CPU_BUFFERS


def peak_memory() -> int:
    if torch.cuda.is_available():
        return torch.cuda.max_memory_allocated()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def peak_flops(name: str | None = None) -> float | None:
    """The peak bf16 FLOP/s of the named GPU, or of this one. None if unknown, since an MFU would then mislead."""
    name = name or (torch.cuda.get_device_name() if torch.cuda.is_available() else "")
    return next((flops for model, flops in _PEAK_BF16_FLOPS.items() if model in name), None)


def over_ranks(values: list[float], largest: bool = False) -> list[float]:
    """The sum, or the largest, of each value over all ranks. Every rank must call it."""
    if world_size() == 1:
        return values
    tensor = torch.tensor(values, dtype=torch.float64, device=device())
    dist.all_reduce(tensor, dist.ReduceOp.MAX if largest else dist.ReduceOp.SUM)
    return tensor.tolist()


def wait_for_ranks() -> None:
    over_ranks([0.0])


def leave_ranks() -> None:
    """Wait for all ranks, then destroy the process group.

    A process that exits with its group still open can abort, and a finished job would then fail. So can one whose
    last collective is freed by gloo's own thread, which needs the interpreter for that and may run after its end.
    """
    global _last_collective
    if world_size() > 1:
        _last_collective = dist.all_reduce(torch.zeros(1, device=device()), async_op=True)
        _last_collective.wait()
        dist.destroy_process_group()
