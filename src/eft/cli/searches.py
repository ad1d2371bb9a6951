"""Chooses who writes the children, and runs the searches of `eft collect` and `eft eval` with it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any

from eft.config import Searching
from eft.llm import vllm
from eft.llm.mutator import Mutator
from eft.llm.scripted import ScriptedMutator
from eft.llm.servers import open_server
from eft.models.checkpoints import PROVENANCE, describe_weights
from eft.sandbox.client import Sandbox
from eft.search.cost import estimate
from eft.search.runner import search_all, with_results
from eft.tasks.suites import resolve
from eft.terminal import say


def search(stage: str, config: Searching) -> list[dict[str, Any]]:
    """One result per task and seed; none in a dry run."""
    tasks = resolve(config.tasks, config)
    if not config.scripted:
        say(estimate(config, tasks))
    if config.dry_run:
        return []
    return with_results(stage, config, tasks, describe(config), partial(search_all, config, tasks, open_mutator))


def describe(config: Searching) -> dict[str, Any]:
    if config.weights:
        return describe_weights(config.weights)
    if config.endpoint.model and Path(config.endpoint.model, PROVENANCE).is_file():
        return describe_weights(config.endpoint.model)  # vLLM names a model by its folder
    return {"name": config.endpoint.model or "scripted mutator"}


@asynccontextmanager
async def open_mutator(config: Searching, sandbox: Sandbox) -> AsyncIterator[Mutator]:
    replicas = max(vllm.gpu_count(), 1) if config.weights else 1
    # With auto, a card too small for the model's whole context gets the longest that fits.
    options = ["--data-parallel-size", str(replicas), "--max-model-len", "auto"]
    async with open_server(config, config.weights, config.out / ".vllm.log", options, {}) as server:
        if server:
            from eft.llm.endpoint import EndpointMutator

            yield EndpointMutator(config, server)
        elif config.weights:
            from eft.llm.local import LocalMutator

            yield LocalMutator(config, config.weights, sandbox)
        else:
            yield ScriptedMutator()
