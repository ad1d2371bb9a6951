"""Serving a checkpoint with vLLM: the command for users, and a server of our own for one search."""

import asyncio
import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, closing, suppress
from functools import partial
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from eft.errors import UserError, last_error
from eft.machine import free_port
from eft.runs import read_json
from eft.sandbox.supervised import supervised
from eft.terminal import say

SERVED_NAME = "eft"
NO_TELEMETRY = {"VLLM_NO_USAGE_STATS": "1"}  # it would report the machine and the model to its makers
# Its workers talk to each other over sockets of their own, which would otherwise be on the machine's public address.
_WORKERS_ON_LOOPBACK = {"VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
_START_SECONDS = 1800
# With these, vLLM's own process group would try to join that of the training ranks.
_OF_A_LAUNCHER = re.compile(r"TORCHELASTIC_|MASTER_|(LOCAL_|GROUP_|ROLE_)?(RANK|WORLD_SIZE)$")


def executable() -> str | None:
    return shutil.which("vllm", path=os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")]))


def serve_command(folder: Path, thinking: bool | None = None) -> list[str]:
    """The `vllm serve` command for a checkpoint, on loopback: by default vLLM listens on every interface.

    With `thinking`, the server splits off the reasoning. Its parser has to be told the mode, or it takes an answer
    without a think block for reasoning that was cut off.
    """
    config = read_json(folder / "config.json")
    command = ["vllm", "serve", str(folder), "--host", "127.0.0.1", "--enable-prefix-caching"]
    if "vision_config" in config:
        command.append("--language-model-only")
    if thinking is not None and config.get("model_type", "").startswith("qwen3"):
        mode = json.dumps({"enable_thinking": thinking})
        command += ["--reasoning-parser", "qwen3", "--default-chat-template-kwargs", mode]
    return command


@asynccontextmanager
async def serving(
    folder: Path, log: Path, options: Sequence[str], variables: Mapping[str, str]
) -> AsyncIterator[tuple[str, Callable[[], None]]]:
    """Start a server on loopback, and yield its URL and a function that raises if it has died."""
    if not (vllm := executable()):
        raise UserError('vLLM is not installed; pip install ".[vllm]", or set serve=local')
    port = free_port()
    command = [vllm, *serve_command(folder)[1:], "--port", str(port)]
    command += ["--served-model-name", SERVED_NAME, *options]
    command += ["--generation-config", "vllm"]  # else the checkpoint's top-k and penalties would apply
    say(f"Starting vLLM; its log is {log}")
    log.parent.mkdir(parents=True, exist_ok=True)
    inherited = {name: value for name, value in os.environ.items() if not _OF_A_LAUNCHER.match(name)}
    # FlashInfer compiles kernels as it starts, with the environment's ninja. Seeded requests never use its sampler.
    path = os.pathsep.join([str(Path(vllm).parent), os.environ.get("PATH", os.defpath)])
    defaults = {"VLLM_USE_FLASHINFER_SAMPLER": "0", "VLLM_ENGINE_READY_TIMEOUT_S": str(_START_SECONDS), **NO_TELEMETRY}
    environment = {**defaults, **inherited, **_WORKERS_ON_LOOPBACK, "PATH": path, **variables}
    log.unlink(missing_ok=True)
    with supervised(command, log, environment) as server:
        await _wait_until_healthy(server, port, log)
        yield f"http://127.0.0.1:{port}/v1", partial(_check_alive, server, log)


def _check_alive(server: subprocess.Popen[bytes], log: Path) -> None:
    if server.poll() is not None:
        cause = last_error(log.read_text(errors="replace"))
        raise UserError(
            f"the vLLM that this command started has stopped ({cause}); see {log}. "
            "No attempt was spent, and the same command starts it again"
        )


async def _wait_until_healthy(server: subprocess.Popen[bytes], port: int, log: Path) -> None:
    for _ in range(_START_SECONDS * 2):
        if server.poll() is not None:
            raise UserError(f"vLLM stopped while starting ({last_error(log.read_text(errors='replace'))}); see {log}")
        with suppress(OSError, HTTPException), closing(HTTPConnection("127.0.0.1", port, timeout=5)) as connection:
            connection.request("GET", "/health")
            if connection.getresponse().status == 200:
                return
        await asyncio.sleep(0.5)
    raise UserError(f"vLLM was not ready after {_START_SECONDS // 60} minutes; see {log}")
