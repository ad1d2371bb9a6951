"""The model that answers prompts and learns from its replies, with its server and its sandbox."""

import asyncio
import os
import shutil
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
from accelerate import PartialState

from eft.config import Limits
from eft.config.rl import LearningConfig
from eft.errors import UserError
from eft.llm.connection import Connection
from eft.llm.provision import open_server
from eft.machine import cache_dir, usable_cores
from eft.models import hardware
from eft.models.chat import load_tokenizer, set_default_thinking
from eft.models.checkpoints import Provenance, refuse_adapter
from eft.models.generation import Chat, Completion, Generator, Prompt
from eft.models.weights import model_folder
from eft.records import Reply, Transition
from eft.rl.learner import Learner
from eft.rl.vllm_rollouts import ServedGenerator
from eft.sandbox.affinity import SharedCpus, physical_cores, share_of
from eft.sandbox.client import Sandbox

_PATIENCE = timedelta(days=1)  # a rank waits for the slowest rollouts of any other
_CPUS_AT_THE_START = os.sched_getaffinity(0)
_VLLM_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)  # what --max-lora-rank takes


@dataclass(frozen=True)
class Question:
    """A prompt to roll out, and how to score a reply to it."""

    messages: list[dict[str, str]]
    numbers: range  # of its rollouts, in the journal
    seed: Callable[[int], int]  # for sampling the rollout with that number
    score: Callable[[Reply, int], Coroutine[Any, Any, Transition]]  # also given the rollout's number
    if_too_long: str | None = None  # the error to stop with if the prompt leaves no room for a reply


@dataclass(frozen=True)
class Rollouts:
    """The replies to one question, as tokens and as scored transitions."""

    prompt: Prompt
    completions: Sequence[Completion]
    transitions: Sequence[Transition]


@dataclass(frozen=True)
class Actor:
    """One rank's model and all that it needs to draw and score rollouts."""

    folder: Path  # of the weights under the adapter
    origin: Provenance  # of those weights
    learner: Learner
    chat: Chat
    generator: Generator | ServedGenerator
    sandbox: Sandbox

    async def roll_out(self, questions: Sequence[Question], on_scored: Callable[[], None]) -> list[Rollouts]:
        """Sample the replies with the adapter as it is now, and score each as it ends."""
        prompts = [self.chat.prompt(question.messages) for question in questions]
        for prompt, question in zip(prompts, questions, strict=True):
            if not prompt.room and question.if_too_long:
                raise UserError(question.if_too_long)
        rows = [(place, number) for place, question in enumerate(questions) for number in question.numbers]
        seeds = [questions[place].seed(number) for place, number in rows]
        completions: dict[int, Completion] = {}  # by number, as are the transitions
        transitions: dict[int, asyncio.Task[Transition]] = {}
        async with asyncio.TaskGroup() as scoring, self._generating():
            async for row, completion in self.generator.complete([prompts[place] for place, _ in rows], seeds):
                place, number = rows[row]
                completions[number] = completion
                reply = self.chat.reply(prompts[place], completion)
                transitions[number] = scoring.create_task(questions[place].score(reply, number))
                transitions[number].add_done_callback(lambda _: on_scored())
        return [
            Rollouts(prompt, [completions[n] for n in each.numbers], [transitions[n].result() for n in each.numbers])
            for prompt, each in zip(prompts, questions, strict=True)
        ]

    def _generating(self) -> AbstractAsyncContextManager[object]:
        """Keeps generation in this process from disturbing a timed candidate."""
        if isinstance(self.generator, ServedGenerator):
            return nullcontext()
        return self.sandbox.generating(on_cpu=hardware.device().type == "cpu")

    def publish(self, target: Path, provenance: Provenance, thinking: bool | None = None) -> None:
        """Save the adapter with its tokenizer and provenance, so that an evaluation says what it was trained on.

        `thinking` becomes the chat template's default.
        """
        partial = target.with_name(f".{target.name}")
        self.learner.save_adapter(partial)
        self.learner.save_adapter(partial / "vllm", for_server=True)
        tokenizer = load_tokenizer(self.folder)
        if thinking is not None:
            set_default_thinking(tokenizer, thinking)
        tokenizer.save_pretrained(partial)
        provenance.write(partial)
        shutil.rmtree(target, ignore_errors=True)
        partial.rename(target)


def join_ranks() -> None:
    hardware.require_usable_gpus()
    os.environ.pop("ACCELERATE_USE_DEEPSPEED", None)  # an adapter is too small to shard
    PartialState(cpu=not torch.cuda.is_available(), timeout=_PATIENCE)


@asynccontextmanager
async def open_actor(config: LearningConfig) -> AsyncIterator[Actor]:
    """Start this rank's sandbox and server, and load its model."""
    folder = model_folder(config.model.weights)
    refuse_adapter(folder)
    async with _own_sandbox(config.sandbox) as sandbox, _server(config) as server:
        learner = Learner(folder, config)
        origin = Provenance.starting_from(folder, config.model.weights, config.model.export_name, adapter=True)
        chat = Chat(folder, learner.model, config.max_new_tokens, config.thinking, config.model.max_length)
        generator: Generator | ServedGenerator
        if server:
            adapters = config.out / f".served-{hardware.rank()}"
            generator = ServedGenerator(server, chat.stops, config.temperature, adapters)
            if config.learns:
                trial = chat.prompt([{"role": "user", "content": "Describe a sorting algorithm."}])
                await generator.check(learner, trial)
        else:
            generator = Generator(
                learner.model, chat.stops, config.temperature, 1, config.generation_batch, config.learns
            )
        yield Actor(folder, origin, learner, chat, generator, sandbox)
        if isinstance(generator, ServedGenerator):
            await generator.unload()


def _own_sandbox(limits: Limits) -> Sandbox:
    """A sandbox with this rank's share of the cores."""
    if limits.cluster:
        return Sandbox(limits, shared_by=hardware.world_size())
    workers = _keep_to_own_cores()
    return Sandbox(limits.model_copy(update={"workers": limits.workers or workers}))


def _keep_to_own_cores() -> int:
    """Move this rank and all that it starts onto its own cores, and return how many candidates it has room for.

    Otherwise one rank's candidates would run on the core on which another rank is timing one.
    """
    ranks = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
    if ranks == 1:
        return usable_cores()
    own = share_of(physical_cores(_CPUS_AT_THE_START), int(os.environ["LOCAL_RANK"]), ranks)
    SharedCpus(os.sched_getaffinity(0)).change(own, except_under=())
    return max(len(_CPUS_AT_THE_START) // ranks, 1)


def _server(config: LearningConfig) -> AbstractAsyncContextManager[Connection | None]:
    """The server that draws the rollouts, if any. One that we start shares this rank's GPU."""
    rank = next((rank for rank in _VLLM_RANKS if rank >= config.lora.rank), config.lora.rank)
    options = ["--gpu-memory-utilization", str(config.vllm_memory), "--logprobs-mode", "processed_logprobs"]
    options += ["--max-model-len", str(config.model.max_length), "--enable-lora", "--max-lora-rank", str(rank)]
    if config.lora_head:
        options.append("--enable-lora-embedding-modules")  # else it skips the head's part of an adapter
    variables = {"VLLM_ALLOW_RUNTIME_LORA_UPDATING": "True", "CUDA_VISIBLE_DEVICES": _own_gpu()}
    # Servers that start together would write their compiled graphs over each other's.
    compiled = Path(os.environ.get("VLLM_CACHE_ROOT") or cache_dir("vllm"))
    variables["VLLM_CACHE_ROOT"] = str(compiled / f"rank-{hardware.rank()}")
    return open_server(config, config.model.weights, config.out / f".vllm-{hardware.rank()}.log", options, variables)


def _own_gpu() -> str:
    index = int(os.environ.get("LOCAL_RANK", "0"))
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[index] if visible else str(index)
