"""The checks that need torch. They run in one process for each GPU, as training does, so a crash is a finding too.

The arguments are the file to which the first rank appends each finding, and the config as JSON.
"""

import json
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import torch
import torch.distributed as dist

from eft.config import TrainingConfig
from eft.doctor.findings import Finding
from eft.errors import UserError
from eft.models import hardware, internals
from eft.runs import append_line

_MESSAGE_BYTES = {"cuda": 1 << 28, "cpu": 1 << 20}


def check_ranks(config: TrainingConfig, disk: Path) -> Iterator[Finding]:
    yield _check_gpus()
    internals.let_gpu_segments_grow()
    # These import TRL, which must come after this rank has claimed its device.
    from eft.doctor.kernel_checks import check_kernels
    from eft.doctor.rehearsal import RehearsalPlan, architecture_of, check_disk, rehearse
    from eft.training.arguments import check_trainer_keys

    check_trainer_keys("sft", config.trainer)
    if hardware.world_size() > 1:
        yield _check_collectives()
    plan = RehearsalPlan.of(config, architecture_of(config.model))
    yield check_disk(plan, disk)
    kernels = []
    for finding in check_kernels(plan.architecture, plan.placement):
        kernels.append(finding)
        yield finding
    if hardware.over_ranks([float(any(finding.state == "failed" for finding in kernels))])[0]:
        yield Finding("speed", "failed", "no step was taken, since a kernel failed on some rank")
    else:
        yield from rehearse(plan)


def _check_gpus() -> Finding:
    try:
        hardware.require_usable_gpus()
    except UserError as error:
        return Finding("GPUs", "failed", str(error))
    if not torch.cuda.is_available():
        return Finding("GPUs", "failed", f"torch {torch.__version__} sees none, and the paper's models need them")
    free, total = torch.cuda.mem_get_info()
    detail = (
        f"{hardware.world_size()} × {torch.cuda.get_device_name()}, {free / hardware.GB:.0f} of "
        f"{total / hardware.GB:.0f} GB free; torch {torch.__version__} for CUDA {torch.version.cuda}"
    )
    return Finding("GPUs", "ok", detail)


def _check_collectives() -> Finding:
    """Join the ranks, and sum a large tensor over them."""
    device = hardware.device()
    backend = dist.get_default_backend_for_device(device)
    dist.init_process_group(backend)
    hardware.wait_for_ranks()  # the first collective also sets up the connections
    ranks = hardware.world_size()
    message = torch.full((_MESSAGE_BYTES[device.type] // 4,), hardware.rank() + 1.0, device=device)
    started = time.perf_counter()
    dist.all_reduce(message)
    is_right = bool((message == ranks * (ranks + 1) / 2).all())
    rate = message.nbytes / (time.perf_counter() - started) / hardware.GB
    if not is_right:
        return Finding("collectives", "failed", f"a sum over {ranks} ranks by {backend} came out wrong")
    detail = f"{backend} sums over {ranks} ranks at {rate:.1f} GB/s"
    return Finding("collectives", "ok", detail, {"gb_per_second": rate})


def main(findings: Path, config: TrainingConfig) -> None:
    def record(finding: Finding) -> None:
        if hardware.rank() == 0:
            append_line(findings, json.dumps(asdict(finding)))

    with tempfile.TemporaryDirectory() as scratch:
        try:
            for finding in check_ranks(config.model_copy(update={"out": Path(scratch)}), disk=config.out):
                record(finding)
        except UserError as error:
            record(Finding("settings", "failed", str(error)))
    if dist.is_initialized():
        hardware.leave_ranks()


if __name__ == "__main__":
    main(Path(sys.argv[1]), TrainingConfig.model_validate(json.loads(sys.argv[2])))
