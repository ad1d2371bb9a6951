"""Says what confinement denied to a program that failed, since the kernel only says that something was denied."""

import os
import re
from collections.abc import Sequence

from eft.sandbox.job import MAX_FILE_BYTES, Job

_MAX_PATHS = 3
# Libraries try much that they can do without, so a denied call is named only beside one of these symptoms.
_CALL_FAILED = re.compile("Operation not permitted|failure in name resolution|Name or service not known")
_FILE_FAILED = "Permission denied"
# As Python puts it, and as C programs do.
_DENIED_PATH = re.compile(
    rf"{_FILE_FAILED}: \\?['\"](/[^'\"\\]{{1,200}})|(?<![\w./])(/[^\s:'\"\\]{{1,200}})[\\'\"]*: {_FILE_FAILED}"
)
_MISSING_VARIABLE = re.compile(r"KeyError: '([A-Z][A-Z0-9_]+)'")
_NO_GPU = re.compile("No CUDA GPUs|no NVIDIA driver|CUDA driver|CUDA (is not |not |un)available|cuInit")


def explain(job: Job, text: str, denied_calls: Sequence[str], needs_gpu: bool) -> str:
    """One sentence, or none if nothing seems to have been denied. `text` is what the job printed and returned."""
    denied = list(denied_calls) if _CALL_FAILED.search(text) else []
    if _FILE_FAILED in text:
        paths = list(dict.fromkeys(python or c for python, c in _DENIED_PATH.findall(text)))
        where = ", ".join(paths[:_MAX_PATHS]) or "a file outside the scratch folder"
        denied.append(f"access to {where} (only the scratch folder is writable; sandbox.readable grants reading)")
    for name in dict.fromkeys(_MISSING_VARIABLE.findall(text)):
        if name in os.environ:
            denied.append(f"the variable {name} (sandbox.environment passes it on)")
    if "File too large" in text:
        denied.append(f"a file of more than {MAX_FILE_BYTES >> 20} MB")
    if not job.access.gpu and (needs_gpu or _NO_GPU.search(text)):
        denied.append("the GPU (sandbox.gpu=true grants it to tasks that need one)")
    return f"Confinement denied {'; '.join(denied)}." if denied else ""
