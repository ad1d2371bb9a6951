"""Chooses who writes the children, and runs the searches of `eft collect` and `eft eval` with it."""

import os
import secrets
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any

from eft.checkpoints import ADAPTER_CONFIG, PROVENANCE, TINY, describe_weights, locate
from eft.config import Searching
from eft.sandbox.client import Sandbox
from eft.search import vllm
from eft.search.budget import estimate
from eft.search.mutator import Mutator
from eft.search.scripted import ScriptedMutator
from eft.tasks.suites import resolve
from eft.terminal import say


def search(stage: str, config: Searching) -> list[dict[str, Any]]:
    """One result per task and seed; none in a dry run."""
    tasks = resolve(config.tasks, config)
    if not config.scripted:
        say(estimate(config, tasks))
    if config.dry_run:
        return []
    from eft.search.suite import search_all, with_results  # OpenEvolve takes half a second to import

    return with_results(stage, config, tasks, describe(config), partial(search_all, config, tasks, open_mutator))


def describe(config: Searching) -> dict[str, Any]:
    if config.weights:
        return describe_weights(config.weights)
    if config.endpoint.model and Path(config.endpoint.model, PROVENANCE).is_file():
        return describe_weights(config.endpoint.model)  # vLLM names a model by its folder
    return {"name": config.endpoint.model or "scripted mutator"}


@asynccontextmanager
async def open_mutator(config: Searching, sandbox: Sandbox) -> AsyncIterator[Mutator]:
    url, model, key = config.endpoint.url, config.endpoint.model, os.environ.get(config.endpoint.key_env, "")
    async with AsyncExitStack() as stack:
        if config.weights and _wants_vllm(config, config.weights):
            model, key = vllm.SERVED_NAME, secrets.token_hex()
            url = await stack.enter_async_context(vllm.serving(locate(config.weights), key, config.out / ".vllm.log"))
        if url and model:
            from eft.search.endpoint import EndpointMutator

            endpoint = EndpointMutator(config, url, model, key)
            await stack.enter_async_context(endpoint.client)
            await endpoint.check()
            yield endpoint
        elif config.weights:
            from eft.training.generation import LocalMutator

            yield LocalMutator(config, config.weights, sandbox)
        else:
            yield ScriptedMutator()


def _wants_vllm(config: Searching, weights: str) -> bool:
    if config.serve != "auto":
        return config.serve == "vllm"
    if weights == TINY or (locate(weights) / ADAPTER_CONFIG).exists() or not vllm.gpu_count():
        return False
    if not vllm.executable():
        say('Generating in this process, which is slow on a GPU. To use vLLM: pip install ".[vllm]"')
    return bool(vllm.executable())
