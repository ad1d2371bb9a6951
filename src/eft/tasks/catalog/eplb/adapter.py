"""Runs beside the candidate: arrays in, tensors to the program, arrays out."""

from typing import Any

import numpy as np
import program
import torch


def plan(load: Any, *shape: int) -> list[Any]:
    return [np.asarray(part, dtype=float) for part in program.rebalance_experts(torch.from_numpy(load), *shape)]
