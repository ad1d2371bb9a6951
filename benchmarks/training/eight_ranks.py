"""A simulation: replays per-sample times, measured on one device, under each schedule for 8 ZeRO-3 ranks.

    python -m benchmarks.training.eight_ranks

A micro-step lasts as long as its slowest rank. Communication and the optimiser are left out.
"""

import random
import tempfile
import time
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from benchmarks import finch_like
from benchmarks.training import workload
from eft.models import hardware
from eft.models.loading import load_model, score_replies_only
from eft.training.schedule import deal

RANKS = 8
BATCH = 128


def seconds(model: Any, prompt: int, reply: int, ours: bool) -> float:
    ids = torch.randint(4000, (1, prompt + reply), device=hardware.device())
    in_reply = (torch.arange(prompt + reply, device=ids.device) >= prompt)[None]
    started = time.perf_counter()
    loss = -model(ids, in_reply).sum() if ours else model(ids, labels=ids.where(in_reply, -100), use_cache=False).loss
    loss.backward()
    loss.item()  # waits for a GPU
    return time.perf_counter() - started


def main() -> None:
    name, divisor = ("qwen3.5-2b", 1) if torch.cuda.is_available() else ("qwen3.5-mini", 64)
    lengths = finch_like.lengths(BATCH, 0, divisor)
    dtype = torch.bfloat16 if hardware.has_fast_bf16() else torch.float32
    with tempfile.TemporaryDirectory() as scratch:
        folder = workload.make_model(name, Path(scratch))
        fast, plain = (load_model(folder, dtype).to(hardware.device()).train() for _ in range(2))
    score_replies_only(fast)
    plain.activation_checkpointing_enable()
    # The better of two, since the first pass at a new length also builds kernels.
    ours = [min(seconds(fast, *each, ours=True) for _ in range(2)) for each in lengths]
    theirs = [min(seconds(plain, *each, ours=False) for _ in range(2)) for each in lengths]
    dealt = deal(range(BATCH), lambda sample: sum(lengths[sample]), RANKS, max_tokens=1)
    balanced = sum(max(ours[sample] for batch in step for sample in batch) for step in dealt)
    orders = [random.Random(seed).sample(theirs, BATCH) for seed in range(100)]
    shuffled = fmean(sum(max(order[start : start + RANKS]) for start in range(0, BATCH, RANKS)) for order in orders)
    print(f"{name}, simulated on {RANKS} ranks, against random order with full recomputation and a full head:")
    print(f"work per sample {sum(theirs) / sum(ours):.2f}×, step {shuffled / balanced:.2f}×")
    print(f"ranks busy {sum(ours) / RANKS / balanced:.0%} of the time, against {sum(theirs) / RANKS / shuffled:.0%}")


if __name__ == "__main__":
    main()
