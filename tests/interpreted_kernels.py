"""Runs the doctor's kernel checks with fla's and TRL's real Triton kernels, under Triton's interpreter on the CPU.

It prints the findings, and the names of the kernels that ran, as JSON.
"""

import json
import os
from dataclasses import asdict
from types import SimpleNamespace

os.environ.update(TRITON_INTERPRET="1", TORCH_COMPILE_DISABLE="1", DS_ACCELERATOR="cpu")

import triton.language as tl
from fla.ops.common import chunk_delta_h
from transformers.integrations import hub_kernels
from triton.runtime.autotuner import Autotuner
from triton.runtime.interpreter import InterpretedFunction

hub_kernels._PACKAGE_SUPPORTED_DEVICES["fla"] += ("cpu",)  # before the model's module reads it

from trl.kernels import chunked_logprob  # noqa: E402

from eft.doctor import kernel_checks  # noqa: E402
from eft.models.placement import Placement  # noqa: E402
from eft.models.shapes import qwen3_5  # noqa: E402

launched = set()
tune, launch = Autotuner.run, InterpretedFunction.run


def without_tuning(self, *arguments, **options):
    self.configs = self.configs[:1]
    return tune(self, *arguments, **options)


def noting_the_name(self, *arguments, **options):
    launched.add(self.fn.__name__)
    return launch(self, *arguments, **options)


class LoopIndex(int):
    """The interpreter's loops count with Python's integers, which lack the `to` of Triton's."""

    def to(self, _):
        return int(self)


Autotuner.run = without_tuning
InterpretedFunction.run = noting_the_name
chunk_delta_h.range = lambda *limits: map(LoopIndex, range(*limits))
chunked_logprob._use_triton = lambda device: True
chunked_logprob.libdevice = SimpleNamespace(expm1=lambda x: tl.exp(x) - 1)  # the interpreter has no libdevice
kernel_checks.PROBE_TOKENS = {"cpu": (80,)}  # two of the delta rule's chunks
kernel_checks._VOCABULARY = 1500

heads = {"head_dim": 32, "linear_key_head_dim": 32, "linear_value_head_dim": 32}
rotation = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 1, 1]}
architecture = qwen3_5(4, 32, 32, (2, 1), (1, 2), rope_parameters=rotation, **heads)
findings = kernel_checks.check_kernels(architecture, Placement("cpu", 1, False, None, 1024, fused=True))
print(json.dumps({"findings": list(map(asdict, findings)), "launched": sorted(launched)}))
