"""What the seeds of one `eft ttrl` command share: the ranks, the model, its server and the sandbox."""

import os
import shutil
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
from accelerate import PartialState
from accelerate.utils import broadcast_object_list

from eft.config import TestTimeRL
from eft.errors import UserError
from eft.llm.connection import Connection
from eft.llm.mutator import Sampling
from eft.llm.provision import open_server
from eft.machine import cache_dir, usable_cores
from eft.models import hardware
from eft.models.chat import load_tokenizer
from eft.models.checkpoints import ADAPTER_CONFIG, Provenance
from eft.models.generation import Chat, Generator
from eft.models.thinking import resolve_thinking, template_of
from eft.models.weights import model_folder
from eft.rl.learner import Learner
from eft.rl.learning_search import LearningSearch
from eft.rl.vllm_rollouts import ServedGenerator
from eft.sandbox.client import Sandbox
from eft.search.runner import Searched, Start, initial_evaluations
from eft.tasks.held_out import held_out_by_name
from eft.tasks.task import Task
from eft.terminal import progress

_PATIENCE = timedelta(days=1)  # a rank waits for the slowest rollouts of any other
_VLLM_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)  # what --max-lora-rank takes


def join_ranks() -> Any:
    hardware.require_usable_gpus()
    os.environ.pop("ACCELERATE_USE_DEEPSPEED", None)  # an adapter is too small to shard
    return PartialState(cpu=not torch.cuda.is_available(), timeout=_PATIENCE)


async def discover(config: TestTimeRL, task: Task, start: Start) -> Searched:
    """One result per seed. Each seed starts from a new adapter."""
    folder = model_folder(config.model.weights)
    results = []
    if (folder / ADAPTER_CONFIG).exists():
        raise UserError(f"{folder} is an adapter; merge it with `eft export` first")
    workers = config.sandbox.workers or max(usable_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", "1")), 1)
    async with Sandbox(config.sandbox.model_copy(update={"workers": workers})) as sandbox, _server(config) as server:
        learner = Learner(folder, config)
        origin = Provenance.starting_from(folder, config.model.weights, config.model.export_name, adapter=True)
        chat = Chat(folder, learner.model, config.max_new_tokens, config.thinking, config.model.max_length)
        generator: Generator | ServedGenerator
        if server:
            generator = ServedGenerator(
                server, chat.stops, config.temperature, config.out / f".served-{hardware.rank()}"
            )
            if config.learn:
                await generator.check(
                    learner, chat.prompt([{"role": "user", "content": "Describe a sorting algorithm."}])
                )
        else:
            generator = Generator(learner.model, chat.stops, config.temperature, 1, config.generation_batch)
        first = await initial_evaluations(config.out, [task], sandbox, start) if hardware.rank() == 0 else None
        initial = broadcast_object_list([first])[0][task.name]
        with progress("Rollouts", config.seeds * config.iterations) as advance:
            for seed in range(config.seeds):
                search = LearningSearch(config, task, seed, initial, sandbox, chat, generator, learner)
                await search.run(advance)
                if hardware.rank() == 0:
                    await search.tally.measure_afresh(search.measurer)
                    results.append(replace(search.tally.result(), mean_rewards=search.mean_rewards))
                    search.tally.write_best(search.folder)
                    if config.learn:
                        _publish_adapter(search, folder, origin)
        if isinstance(generator, ServedGenerator):
            await generator.unload()
    thinking = resolve_thinking(template_of(config.model.weights) or "", config.thinking)
    return results, Sampling(config.temperature, 1, thinking, context=chat.context)


def _server(config: TestTimeRL) -> AbstractAsyncContextManager[Connection | None]:
    """The server that draws the rollouts, if any. One that we start shares this rank's GPU."""
    rank = next((rank for rank in _VLLM_RANKS if rank >= config.lora.rank), config.lora.rank)
    options = ["--gpu-memory-utilization", str(config.vllm_memory), "--logprobs-mode", "processed_logprobs"]
    options += ["--max-model-len", str(config.model.max_length), "--enable-lora", "--max-lora-rank", str(rank)]
    variables = {"VLLM_ALLOW_RUNTIME_LORA_UPDATING": "True", "CUDA_VISIBLE_DEVICES": _own_gpu()}
    # Servers that start together would write their compiled graphs over each other's.
    compiled = Path(os.environ.get("VLLM_CACHE_ROOT") or cache_dir("vllm"))
    variables["VLLM_CACHE_ROOT"] = str(compiled / f"rank-{hardware.rank()}")
    return open_server(config, config.model.weights, config.out / f".vllm-{hardware.rank()}.log", options, variables)


def _own_gpu() -> str:
    index = int(os.environ.get("LOCAL_RANK", "0"))
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[index] if visible else str(index)


def _publish_adapter(search: LearningSearch, base: Path, origin: Provenance) -> None:
    """Save the final adapter with its tokenizer and provenance, so that an evaluation says what it was trained on."""
    config = search.config
    task = search.task.name
    partial = search.folder / ".adapter"
    stage = {"stage": "ttrl", "samples": config.iterations, "steps": config.steps, "lora": True, "sources": []}
    stage |= {"batch_size": config.parents * config.rollouts, "learning_rate": config.learning_rate}
    search.learner.save_adapter(partial)
    search.learner.save_adapter(partial / "vllm", for_server=True)
    load_tokenizer(base).save_pretrained(partial)
    origin.after(stage, [task], filter(None, [held_out_by_name(task)])).write(partial)
    shutil.rmtree(search.folder / "adapter", ignore_errors=True)
    partial.rename(search.folder / "adapter")
