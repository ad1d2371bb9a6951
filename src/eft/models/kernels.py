"""The GPU kernels that come from other packages, and whether they can run here."""

from functools import cache
from importlib import import_module
from importlib.metadata import version

import torch
from packaging.version import Version

INSTALL_KERNELS = 'pip install ".[kernels]"'
HOPPER = 9  # the major compute capability of the H100 and the H200
DELTA_RULE_MODULE = "fla.ops.gated_delta_rule"
# On Hopper, these releases of Triton get the delta rule's gradient wrong, and fla refuses to run it with them.
_FAULTY_TRITON = (Version("3.4"), Version("3.7.1"))


@cache
def loads(module: str) -> bool:
    try:
        import_module(module)
    except Exception:  # a build for another torch fails with more than ImportError
        return False
    return True


def has_delta_rule() -> bool:
    """Whether transformers will run the delta rule on fla's kernel, and not as a slow loop."""
    return torch.cuda.is_available() and loads(DELTA_RULE_MODULE)


def delta_rule_fault() -> str | None:
    """Why fla's kernel would stop at the first backward pass, if it would."""
    if not has_delta_rule() or torch.cuda.get_device_capability()[0] != HOPPER or loads("tilelang"):
        return None
    triton = version("triton")
    if not _FAULTY_TRITON[0] <= Version(triton) < _FAULTY_TRITON[1]:
        return None
    return (
        f"Triton {triton}, which came with torch {torch.__version__}, computes the delta rule's gradient wrongly on "
        f"this GPU; pip install --no-deps triton=={_FAULTY_TRITON[1]}"
    )
