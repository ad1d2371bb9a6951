"""Rollouts from a vLLM server that follows the learner's adapter."""

import asyncio
import secrets
import shutil
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from eft.errors import UserError
from eft.llm.answers import Rejection, read_token_completion
from eft.llm.connection import Connection
from eft.models import internals
from eft.models.generation import Completion, Prompt
from eft.rl.learner import Learner

_PROBE_TOKENS = 24
_PROBE_ROLLOUTS = 4
_PROBE_STRENGTHS = (0.15, 0.3, 0.6)  # of each layer's output; a confident model needs more to rise above rounding
_PROBE_TOLERANCE = 0.3  # of the change that the probe makes
# With the log-probability of each token drawn, and none of the checkpoint's own sampling settings.
_PLAIN_SAMPLING = {"logprobs": 0, "return_token_ids": True, "top_p": 1, "top_k": 0, "min_p": 0, "repetition_penalty": 1}


class ServedGenerator:
    """Draws completions from a vLLM server, as `Generator` does from a loaded model."""

    def __init__(self, server: Connection, stops: Sequence[int], temperature: float, folder: Path) -> None:
        """The server reads adapters from `folder`."""
        self._server = server
        self._stops = stops
        self._temperature = temperature
        self._folder = folder
        self._adapter: str | None = None

    async def complete(self, prompts: Sequence[Prompt], seeds: Sequence[int]) -> AsyncIterator[tuple[int, Completion]]:
        """Yield each prompt's number and completion as soon as it ends. The prefix cache computes a prompt once."""
        requests = [asyncio.ensure_future(self._ask(row, prompts[row], seed)) for row, seed in enumerate(seeds)]
        try:
            for finished in asyncio.as_completed(requests):
                yield await finished
        finally:
            for request in requests:
                request.cancel()

    async def follow(self, learner: Learner) -> None:
        """Have the server load the learner's adapter, under a new name each time: its prefix cache goes by the name."""
        await self.unload()
        name = f"eft-{secrets.token_hex(8)}"
        learner.save_adapter(self._folder / name, for_server=True)
        await self._post("/load_lora_adapter", {"lora_name": name, "lora_path": str(self._folder / name)})
        self._adapter = name

    async def unload(self) -> None:
        name = self._adapter
        self._adapter = None
        if name:
            await self._post("/unload_lora_adapter", {"lora_name": name})
        shutil.rmtree(self._folder, ignore_errors=True)

    async def check(self, learner: Learner, prompt: Prompt) -> None:
        """Refuse a server that ignores part of an adapter, by trying adapters whose effect cannot be missed.

        The head has a trial of its own, since its effect would hide that of the layers. This spoils the learner's
        adapter until its next `start`.
        """
        head = learner.model.get_output_embeddings()
        prompt = replace(prompt, room=_PROBE_TOKENS)
        parts = {"layers": [layer for layer in learner.lora_layers() if layer is not head]}
        parts |= {"head": [head]} if head in learner.lora_layers() else {}
        for name, layers in parts.items():
            for strength in _PROBE_STRENGTHS:
                learner.start(0, None)
                _disturb(layers, strength)
                change, gap = await self._compare(learner, prompt)
                if gap < _PROBE_TOLERANCE * change:
                    break
            else:
                flags = "--logprobs-mode processed_logprobs"
                way_out = "serve=local"
                if name == "head":
                    flags += " --enable-lora-embedding-modules"
                    way_out = "lora_head=false"
                raise UserError(
                    f"the server does not apply adapters to the {name} as the trainer does: a trial one moves "
                    f"log-probabilities by {change:.2g}, and the server's are {gap:.2g} off. Check that it serves the "
                    f"same weights with {flags}, or set {way_out}"
                )

    async def _compare(self, learner: Learner, prompt: Prompt) -> tuple[float, float]:
        """On tokens that the server draws: how far the trainer is from the base model, and from the server."""
        await self.follow(learner)
        completions = [each async for _, each in self.complete([prompt] * _PROBE_ROLLOUTS, range(_PROBE_ROLLOUTS))]
        expected = torch.cat(learner.log_probs(prompt, completions))
        with learner.model.disable_adapter():
            base = torch.cat(learner.log_probs(prompt, completions))
        served = expected.new_tensor([value for each in completions for value in each.log_probs])
        return (expected - base).abs().mean().item(), (expected - served).abs().mean().item()

    async def _ask(self, row: int, prompt: Prompt, seed: int) -> tuple[int, Completion]:
        if not prompt.room:
            return row, Completion()
        body = {"model": self._adapter or self._server.model, "prompt": prompt.tokens, "max_tokens": prompt.room}
        body |= {"temperature": self._temperature, "seed": seed, "stop_token_ids": self._stops, **_PLAIN_SAMPLING}
        try:
            return row, await self._server.post("/completions", body, self._read_completion)
        except Rejection as rejection:
            raise self._server.wrong_set_up(rejection) from None

    def _read_completion(self, body: bytes) -> Completion:
        choice = read_token_completion(body)
        if choice.token_ids is None or choice.logprobs is None:
            raise UserError(f"{self._server.name} gave no token ids and log-probabilities; is it vLLM?")
        return Completion(choice.token_ids, choice.logprobs.token_logprobs)

    async def _post(self, path: str, body: dict[str, str]) -> None:
        try:
            await self._server.post(path, body, bytes)
        except Rejection as rejection:
            raise UserError(
                f"the server refused {path} ({rejection.words}); it needs --enable-lora, a large enough "
                f"--max-lora-rank, VLLM_ALLOW_RUNTIME_LORA_UPDATING=True, and to be able to read {self._folder}"
            ) from None


def _disturb(layers: Sequence[Any], strength: float) -> None:
    """Give each LoRA layer a random change, of about `strength` times the size of the layer's own weights."""
    for layer in layers:
        down, up, scale = internals.lora_factors(layer)
        rank = len(down.weight)
        spread = layer.get_base_layer().weight.std() / (down.weight.std() * rank**0.5 * scale)
        torch.nn.init.normal_(up.weight, std=strength * spread.item())
