"""Training checkpoints: which are whole, which to prune, and moving one to another number of ranks."""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from eft.errors import UserError
from eft.models import hardware
from eft.models.placement import Placement
from eft.runs import read_json, write_json
from eft.terminal import say

_WHOLE = "whole.json"
# What transformers and DeepSpeed save beside the weights, which only resuming needs.
_STATE = f"{_WHOLE} optimizer.pt scheduler.pt rng_state*.pth global_step* universal latest* zero_to_fp32.py".split()


def step_of(checkpoint: Path | None) -> int:
    return int(checkpoint.name.removeprefix("checkpoint-")) if checkpoint else 0


def latest(out: Path) -> Path | None:
    return max(_whole(out), key=step_of, default=None)


def _whole(out: Path) -> list[Path]:
    return sorted((marker.parent for marker in out.glob(f"checkpoint-*/{_WHOLE}")), key=step_of)


@contextmanager
def writing(checkpoint: Path, placement: Placement, keep: int | None) -> Iterator[None]:
    """Mark the checkpoint whole once every rank has written its part, and only then prune older ones."""
    if hardware.rank() == 0:
        shutil.rmtree(checkpoint, ignore_errors=True)  # what a killed run left of it
    hardware.wait_for_ranks()
    yield
    hardware.wait_for_ranks()
    if hardware.rank() == 0:
        write_json(checkpoint / _WHOLE, {"zero_ranks": placement.ranks if placement.sharded else None})
        for old in _whole(checkpoint.parent)[: -keep if keep else 0]:
            (old / _WHOLE).unlink()
            shutil.rmtree(old)
    hardware.wait_for_ranks()


def keep_weights_only(out: Path) -> None:
    """Remove the optimiser's state, most of their size, from a finished run's checkpoints."""
    for checkpoint in _whole(out):
        for path in [path for pattern in _STATE for path in checkpoint.glob(pattern)]:
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()


def zero_ranks(checkpoint: Path | None) -> int | None:
    """How many ZeRO-3 ranks wrote the checkpoint; None if it is not sharded."""
    return read_json(checkpoint / _WHOLE)["zero_ranks"] if checkpoint else None


def needs_conversion(checkpoint: Path | None, placement: Placement) -> bool:
    saved = zero_ranks(checkpoint)
    if checkpoint and saved is None and placement.sharded:
        raise UserError(f"{checkpoint} was saved without ZeRO-3; resume it with one process")
    return saved not in (None, placement.ranks)


def convert(checkpoint: Path) -> None:
    """Add DeepSpeed's universal form to the checkpoint, which any number of ranks can load."""
    if hardware.rank() == 0 and not (checkpoint / "latest_universal").exists():
        say(f"Converting {checkpoint} for {hardware.world_size()} rank(s)")
        source = checkpoint / (checkpoint / "latest").read_text().strip()
        folders = ["--input_folder", str(source), "--output_folder", str(checkpoint / "universal")]
        command = [sys.executable, "-m", "deepspeed.checkpoint.ds_to_universal", *folders]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            raise UserError(f"DeepSpeed could not convert {checkpoint}: {done.stderr.strip().splitlines()[-1]}")
    hardware.wait_for_ranks()
