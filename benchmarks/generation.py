"""Generation on a CPU against a padded batch that remembers nothing, for conversations and for samples of a prompt.

python -m benchmarks.generation
"""

import argparse
import asyncio
import random
import time
from collections.abc import Sequence
from unittest import mock

import torch

from benchmarks import measure
from eft.models import generation, hardware
from eft.models.generation import Generator, Prompt
from eft.models.loading import load_model
from eft.models.weights import model_folder

_REPLY_TOKENS = 30
_TURN_TOKENS = 45  # a reply and its result


def prompt(text: int, length: int) -> Prompt:
    """A longer prompt of the same `text` extends a shorter one."""
    return Prompt(tuple(random.Random(text).choices(range(100, 4000), k=length)), _REPLY_TOKENS, False)


def workloads(searches: int, turns: int) -> dict[str, list[list[Prompt]]]:
    """Each workload's batches, in their order."""
    return {
        f"{searches} conversations of {turns} turns": [
            [prompt(search, 300 + 20 * search + turn * _TURN_TOKENS) for search in range(searches)]
            for turn in range(turns)
        ],
        f"{searches} prompts × 8 samples": [
            [prompt(search, 300 + 500 * search // searches) for search in range(searches) for _ in range(8)]
        ],
    }


async def seconds_for(generator: Generator, batches: Sequence[Sequence[Prompt]]) -> float:
    started = time.perf_counter()
    for prompts in batches:
        async for _ in generator.complete(prompts, range(len(prompts))):
            pass
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--searches", type=int, default=8)
    parser.add_argument("--turns", type=int, default=6)
    options = parser.parse_args()
    dtype = torch.bfloat16 if hardware.has_fast_bf16() else torch.float32
    model = load_model(model_folder(options.model), dtype).eval()
    print(f"{measure.machine()}, {dtype}")
    print("| Work | Padded, s | eft, s | Lead |")
    print("|---|---|---|---|")
    for name, batches in workloads(options.searches, options.turns).items():
        with mock.patch.object(generation, "can_pack", return_value=False):
            padded = asyncio.run(seconds_for(Generator(model, [], 1, 1, batch=64), batches))
        ours = asyncio.run(seconds_for(Generator(model, [], 1, 1, batch=64), batches))
        print(f"| {name} | {padded:.1f} | {ours:.1f} | {padded / ours:.1f} |", flush=True)


if __name__ == "__main__":
    main()
