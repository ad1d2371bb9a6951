"""Runs a stage with a fault injected, or with each rank's share of the weights written down.

The first arguments are the mode and the stage.
"""

import os
import signal
import sys

from eft import cli
from eft.models import memory
from eft.training.trainer import StepTrainer

mode = sys.argv.pop(1)
original = StepTrainer.training_step


def training_step(self, *arguments):
    rank, step = int(os.environ.get("RANK", 0)), self.state.global_step
    if mode == "shards":
        parameters = list(self.model.parameters())
        share = sum(each.ds_tensor.numel() for each in parameters) / sum(each.ds_numel for each in parameters)
        (self.plan.config.out / f"share-{rank}").write_text(str(share))
    elif step == 2 and rank == 1:
        if mode == "raise":
            raise RuntimeError("rank 1 failed")
        if mode == "sigterm":
            os.kill(os.getpid(), signal.SIGTERM)
        if mode == "nan":
            self.model.model.norm.register_forward_hook(lambda module, inputs, output: output * float("nan"))
    return original(self, *arguments)


StepTrainer.training_step = training_step
if mode == "as-9b":  # parameters are released after each layer, and what is recomputed changes between micro-steps
    memory._GATHERED_SHARE = 0
    memory.MemoryPlan.recomputation = lambda self, tokens, mode: memory.Recomputation(tokens % 5, tokens % 3 > 0)
cli.main()
