"""The checks that need no torch: the driver, a compiler, confinement and vLLM."""

import asyncio
import os
import platform
import shutil
import subprocess
from importlib.metadata import distributions

from eft.config import Limits
from eft.doctor.findings import Finding
from eft.errors import UserError, last_error
from eft.llm import vllm
from eft.machine import gpu_count, usable_cores
from eft.sandbox.client import Sandbox


def describe_host() -> dict[str, object]:
    """What a bug report needs. It names no user, host or path."""
    packages = {each.name: each.version for each in distributions()}
    return {
        "system": platform.platform(),
        "python": platform.python_version(),
        "cores": usable_cores(),
        "packages": dict(sorted(packages.items())),
    }


def check_driver() -> Finding:
    if not shutil.which("nvidia-smi"):
        return Finding("driver", "failed", "there is no nvidia-smi, so no NVIDIA driver")
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True)
    if answer.returncode or not answer.stdout.strip():
        return Finding("driver", "failed", f"nvidia-smi says: {(answer.stdout + answer.stderr).strip()}")
    return Finding("driver", "ok", f"{answer.stdout.split()[0]}, with {gpu_count()} GPU(s) visible")


def check_compiler() -> Finding:
    """Triton builds a small launcher for its kernels, with the first of these that it finds."""
    for name in filter(None, [os.environ.get("CC"), "gcc", "clang"]):
        if shutil.which(name):
            return Finding("C compiler", "ok", f"{name}, for Triton")
    return Finding("C compiler", "failed", "Triton needs gcc or clang to launch its kernels")


def check_confinement() -> Finding:
    async def run_a_candidate() -> None:
        async with Sandbox(Limits()):
            pass

    try:
        asyncio.run(run_a_candidate())
    except UserError as error:
        return Finding("confinement", "failed", str(error))
    return Finding("confinement", "ok", "a candidate ran confined")


def check_vllm() -> Finding:
    if not (executable := vllm.executable()):
        return Finding("vLLM", "slow", 'searches would generate in their own process; pip install ".[vllm]"')
    variables = {**vllm.NO_TELEMETRY, **os.environ}
    answer = subprocess.run([executable, "--version"], capture_output=True, text=True, env=variables)
    if answer.returncode:
        return Finding("vLLM", "failed", f"`vllm --version` fails: {last_error(answer.stderr)}")
    return Finding("vLLM", "ok", f"{answer.stdout.split()[-1]} is installed; no server was started")
