"""Chooses who writes the children, and runs the searches of `eft collect` and `eft eval` with it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from eft.checkpoints import describe_weights
from eft.config import Searching
from eft.sandbox.client import Sandbox
from eft.search.mutator import Mutator
from eft.search.scripted import ScriptedMutator
from eft.tasks.suites import resolve


def search(stage: str, config: Searching) -> list[dict[str, Any]]:
    tasks = resolve(config.tasks)
    if config.weights:
        model = describe_weights(config.weights)
    else:
        model = {"name": config.endpoint.model or "scripted mutator"}
    from eft.search.suite import run_searches  # OpenEvolve takes half a second to import

    return run_searches(stage, config, tasks, model, _open)


@asynccontextmanager
async def _open(config: Searching, sandbox: Sandbox) -> AsyncIterator[Mutator]:
    if config.endpoint.url and config.endpoint.model:
        from eft.search.endpoint import EndpointMutator

        endpoint = EndpointMutator(config, config.endpoint.url, config.endpoint.model)
        async with endpoint.client:
            await endpoint.check()
            yield endpoint
    elif config.weights:
        from eft.training.generation import LocalMutator

        yield LocalMutator(config, config.weights, sandbox)
    else:
        yield ScriptedMutator()
