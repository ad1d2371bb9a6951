import json
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from eft.sandbox.cell import Cell
from eft.tasks.checks import Floats, integers, require

REPLICAS = 288
GROUPS = 8
NODES = 4
GPUS = 32
WINDOW = 100  # steps
# The public evaluator's seconds include its own simulation, which keeps the reward for speed small. Ours is
# vectorised, so it charges this nominal time per layer and expert instead.
SIMULATION_SECONDS = 2e-5


def judge(cell: Cell, files: list[Path]) -> float:
    worker = cell.worker()  # before the data is read: a plan must not see the load that it is scored on
    steps = [step["logical_expert_load"] for step in json.loads(files[0].read_bytes())["load_history"]]
    windows = [np.sum(steps[start : start + WINDOW], axis=0) for start in range(0, len(steps), WINDOW)]
    require(len(windows) > 1, f"{files[0]} must hold more than {WINDOW} steps")
    worker.load(cell.job.files, cell.job.entry)
    worker.call(windows[0], REPLICAS, GROUPS, NODES, GPUS)  # to warm up
    balances = []
    times = []
    for recent, coming in pairwise(windows):
        plan, seconds = worker.call(recent, REPLICAS, GROUPS, NODES, GPUS)
        balances.append(balance(plan, coming))
        times.append(seconds + SIMULATION_SECONDS * coming.size)
    return float(np.mean(balances) + 0.002 / np.mean(times)) / 2


def balance(plan: Any, load: Floats) -> float:
    layers, experts = load.shape
    require(isinstance(plan, list) and len(plan) == 3, "return (phy2log, log2phy, counts)")
    hosted = integers(plan[0], (layers, REPLICAS), "phy2log", 0, experts - 1)
    slots = integers(plan[1], (layers, experts, None), "log2phy", -1, REPLICAS - 1)
    counts = integers(plan[2], (layers, experts), "counts", 0, slots.shape[2])
    require((counts == [np.bincount(row, minlength=experts) for row in hosted]).all(), "counts must match phy2log")
    require(counts[load > 0].all(), "an expert with load has no replica")
    listed = slots[np.arange(slots.shape[2]) < counts[..., None]].reshape(layers, REPLICAS)
    each_once = (np.sort(listed) == np.arange(REPLICAS)).all()
    require(
        each_once and (np.take_along_axis(hosted, listed, 1) == np.sort(hosted)).all(), "log2phy must match phy2log"
    )
    per_slot = np.take_along_axis(load / counts.clip(min=1), hosted, 1)
    return float(per_slot.mean(axis=1).sum() / per_slot.max(axis=1).sum()) if load.any() else 0.0
