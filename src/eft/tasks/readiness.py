"""What a task of the open-galapagos package needs of this machine, besides its data. Nothing is run to find out."""

import ast
import re
import subprocess
from functools import cache
from importlib.metadata import distributions

from eft.machine import gpu_count
from eft.tasks.card import Card
from eft.tasks.interpreter import find_interpreter

# The benchmarks that their cards call external for data or a GPU, which we can provide.
_PROVIDED_FOR = ("LLM-SRBench", "GPU-MODE")
_ALGOTUNE_EXTRA = 'the libraries of an extra: pip install ".[algotune]"'
_BLACKWELL = 10  # its compute capability
_TOO_SLOW = "a quicker reference solver: one evaluation takes minutes"
# What a card says only in prose, or not at all.
_NEVER_READY = {
    "algotune_lqr": "a NumPy before 2.4, without which its evaluator rejects every program",
    "algotune_min_dominating_set": _TOO_SLOW,
    "algotune_set_cover_conflicts": _TOO_SLOW,
    "arc_benchmark": "ARC Prize's data, from Kaggle",
    "attention_optimization": "MLIR and LLVM",
    "llm_prompt_optimization": "a model's service",
    "lm_eval": "a model's service",
    "mlx_metal_kernel_opt": "an Apple GPU",
    "online_judge_programming": "the Kattis service",
    "r_robust_regression": "R",
    "rust_adaptive_sort": "the network, for its crates",
    "sldbench": "the network, for its data",
}
_UNLISTED_LIBRARIES = {"helion_": "helion", "nvidia_": "nvidia-cutlass-dsl"}  # by the start of a task's name


def machine_lacks(card: Card, python: str | None, gpu_allowed: bool) -> str | None:
    """The first thing that keeps the package's evaluator from running confined here, under `python`."""
    constraint = card.constraint
    if card.name in _NEVER_READY:
        return _NEVER_READY[card.name]
    if card.organization == "ALE-Bench":
        return "Docker and the network"
    if constraint.network or constraint.api_keys:
        return "a service on the network"
    if constraint.requires or card.external_resources:
        return "data and tools that its card describes" if constraint.requires else "data that its card links to"
    if constraint.gpu and (lack := _gpu_lacks(str(constraint.gpu), gpu_allowed)):
        return lack
    unlisted = [library for start, library in _UNLISTED_LIBRARIES.items() if card.name.startswith(start)]
    if missing := [name for name in [*card.library, *unlisted] if _normal(name) not in _installed(python)]:
        in_the_extra = card.organization in ("AlgoTune", "AlphaEvolve")
        return _ALGOTUNE_EXTRA if in_the_extra else f"the libraries {', '.join(missing)}"
    if card.status == "external" and card.organization not in _PROVIDED_FOR:
        return "what its card describes"
    return None


def _gpu_lacks(kind: str, allowed: bool) -> str | None:
    """`kind` is a card's prose, such as "CUDA H200-class, 141 GB VRAM required"."""
    if "AMD" in kind:
        return "an AMD GPU, which confinement cannot grant"
    capability, gigabytes = _first_gpu()
    if "Blackwell" in kind and capability < _BLACKWELL:
        return "a Blackwell GPU"
    if (needed := re.search(r"(\d+) ?GB", kind)) and gigabytes < int(needed[1]):
        return f"a GPU with {needed[1]} GB"
    if not gigabytes:
        return "an NVIDIA GPU, and sandbox.gpu=true"
    return None if allowed else "leave to use the GPU: set sandbox.gpu=true"


@cache
def _first_gpu() -> tuple[float, float]:
    """Its compute capability and its memory in GB, or zeros if there is none."""
    if not gpu_count():
        return 0, 0
    query = ["nvidia-smi", "--query-gpu=compute_cap,memory.total", "--format=csv,noheader,nounits"]
    listing = subprocess.run(query, capture_output=True, text=True).stdout
    found = re.match(r"([\d.]+), (\d+)", listing)
    return (float(found[1]), int(found[2]) * 2**20 / 1e9) if found else (0, 0)


@cache
def _installed(python: str | None) -> set[str]:
    if python:
        listing = find_interpreter(python).packages  # its version, and then a list of "name version"
        return {_normal(each.split()[0]) for each in ast.literal_eval(listing[listing.index("[") :])}
    return {_normal(each.name) for each in distributions()}


def _normal(name: str) -> str:
    """A distribution's name as pip compares it."""
    return re.sub(r"[-_.]+", "-", name).lower()
