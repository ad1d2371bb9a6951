"""Which server a search talks to: the user's, a vLLM of our own, or none."""

import os
import secrets
import shutil
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from eft.config import MutatorConfig
from eft.config.rl import LearningConfig
from eft.llm import vllm
from eft.machine import gpu_count
from eft.models.checkpoints import TINY, locate, model_parts
from eft.terminal import say

if TYPE_CHECKING:
    from eft.llm.connection import Connection

_MAX_SEQUENCES = 256


@asynccontextmanager
async def open_server(
    config: MutatorConfig | LearningConfig,
    weights: str | None,
    log: Path,
    options: Sequence[str],
    variables: Mapping[str, str],
) -> AsyncIterator["Connection | None"]:
    """Connect to the server that the config asks for. `log`, `options` and `variables` are for a vLLM of our own."""
    endpoint = config.endpoint
    key = os.environ.get(endpoint.key_env, "")
    check_alive = None
    async with AsyncExitStack() as stack:
        if weights and not endpoint.url and _wants_vllm(config.serve, weights):
            key = secrets.token_hex()
            # Qwen3.5 does not start unless its cache has a block for every sequence, and the default is 1,024.
            options = [*options, "--max-num-seqs", str(min(endpoint.concurrency, _MAX_SEQUENCES))]
            folder = stack.enter_context(_whole_model(locate(weights), log.with_name(".merged")))
            serving = vllm.serving(folder, log, options, {**variables, "VLLM_API_KEY": key})
            url, check_alive = await stack.enter_async_context(serving)
            # A reply waits its turn for as long as it takes: after a time-out it would start again from nothing.
            endpoint = endpoint.model_copy(update={"url": url, "model": vllm.SERVED_NAME, "timeout": None})
        if endpoint.url:
            from eft.llm.connection import connect  # the HTTP client takes a tenth of a second to import

            yield await stack.enter_async_context(connect(endpoint, key, check_alive))
        else:
            yield None


@contextmanager
def _whole_model(folder: Path, scratch: Path) -> Iterator[Path]:
    """The folder itself, or for an adapter a merged copy in `scratch`.

    vLLM can load an adapter, but silently skips each tensor whose name it does not expect.
    """
    parts = model_parts(folder)
    if len(parts) == 1:
        yield folder
        return
    from eft.models import export

    shutil.rmtree(scratch, ignore_errors=True)  # what a killed run left
    scratch.mkdir(parents=True)
    try:
        export.overlay(parts, parts[0], scratch)
        export.copy_description(folder, parts[0], scratch)
        yield scratch
    finally:
        shutil.rmtree(scratch)


def _wants_vllm(serve: str, weights: str) -> bool:
    if serve != "auto":
        return serve == "vllm"
    if weights == TINY or not gpu_count():
        return False
    if not vllm.executable():
        say('Generating in this process, which is slow on a GPU. To use vLLM: pip install ".[vllm]"')
    return bool(vllm.executable())
