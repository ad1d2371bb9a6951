"""A step of `eft ttrl` against the plain loop: generate every rollout, score them all, train on whole sequences.

python -m benchmarks.ttrl --model outputs/quickstart/finch
"""

import argparse
import asyncio
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from statistics import median
from typing import Any

import torch
from transformers import GenerationConfig, LogitsProcessorList

from benchmarks import measure
from eft.cli.compose import load_config
from eft.config import TestTimeRL
from eft.llm.mutator import Request
from eft.models import hardware
from eft.models.generation import Completion, Prompt
from eft.prompts import normalise
from eft.rl.actor import Actor, join_ranks, open_actor
from eft.rl.advantages import adaptive_beta, entropic_advantages, rewards
from eft.rl.learner import Group
from eft.rl.learning_loop import LearningLoop
from eft.rl.learning_search import LearningSearch
from eft.tasks.suites import resolve_one
from eft.tasks.task import Evaluation


def plain_generate(model: Any, prompt: Prompt, seeds: Sequence[int], stops: list[int]) -> list[Completion]:
    """transformers' `generate` on a batch of copies of the prompt, drawing from the same streams as ours."""
    streams = [torch.Generator().manual_seed(seed) for seed in seeds]
    drawn = []

    def draw(_: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        cumulative = scores.softmax(-1).cumsum(-1)
        draws = torch.stack([1 - torch.rand(1, generator=stream) for stream in streams]).to(scores.device)
        tokens = torch.searchsorted(cumulative, draws * cumulative[:, -1:])
        drawn.append(scores.log_softmax(-1).gather(1, tokens))
        return torch.zeros_like(scores).scatter_(1, tokens, 1.0)

    ids = torch.tensor([prompt.tokens] * len(seeds), device=hardware.device())
    settings = GenerationConfig(eos_token_id=stops, pad_token_id=stops[0], max_new_tokens=prompt.room, do_sample=False)
    output = model.generate(
        input_ids=ids,
        attention_mask=torch.ones_like(ids),
        generation_config=settings,
        logits_processor=LogitsProcessorList([draw]),
        use_cache=True,
    )
    completions = []
    for tokens, log_probs in zip(output[:, ids.shape[1] :].tolist(), torch.cat(drawn, 1).tolist(), strict=True):
        end = next((place + 1 for place, token in enumerate(tokens) if token in stops), len(tokens))
        completions.append(Completion(tokens[:end], log_probs[:end]))
    return completions


def plain_gradient(model: Any, groups: Sequence[Group], kl: float, batch: int = 4) -> None:
    """Whole sequences, a few at a time, with logits for the replies alone and no recomputation."""

    def log_probs(prompt: Prompt, completions: Sequence[Completion]) -> list[torch.Tensor]:
        width = max(len(each.tokens) for each in completions)
        rows = [[*prompt.tokens, *each.tokens, *[0] * (width - len(each.tokens))] for each in completions]
        ids = torch.tensor(rows, device=hardware.device())
        logits = model(input_ids=ids, use_cache=False, logits_to_keep=width + 1).logits[:, :-1].float()
        chosen = logits.log_softmax(-1).gather(2, ids[:, -width:, None])[..., 0]
        return [row[: len(each.tokens)] for row, each in zip(chosen, completions, strict=True)]

    parts = [
        Group(group.prompt, group.completions[start : start + batch], group.advantages[start : start + batch])
        for group in groups
        for start in range(0, len(group.completions), batch)
    ]
    with torch.no_grad(), model.disable_adapter():
        base = [log_probs(part.prompt, part.completions) for part in parts]
    old = [[torch.tensor(each.log_probs, device=hardware.device()) for each in part.completions] for part in parts]
    mean = torch.cat([a - b for pair in zip(old, base, strict=True) for a, b in zip(*pair, strict=True)]).mean()
    for part, sampled, reference in zip(parts, old, base, strict=True):
        rows = zip(log_probs(part.prompt, part.completions), sampled, reference, part.advantages, strict=True)
        losses = [-((new - was).exp() * (gain + kl * (mean - (was - ref)))).sum() for new, was, ref, gain in rows]
        torch.stack(losses).sum().backward()


async def plain_step(search: LearningSearch, actor: Actor) -> list[str]:
    config = search.config
    chat = actor.chat
    model = actor.learner.model
    attempts = search.attempts
    generated = []
    for proposal in search.propose(1):
        prompt = chat.prompt(Request(proposal.system, proposal.user, 0, proposal.rewrite).messages)
        seeds = [attempts.seed(proposal.iteration + row) for row in range(config.rollouts)]
        generated.append((proposal, prompt, plain_generate(model, prompt, seeds, chat.stops)))

    async def evaluate(code: str) -> Evaluation:
        return await search.task.evaluate(code, search.sandbox)

    groups = []
    replies = []
    for proposal, prompt, completions in generated:
        answers = [normalise(chat.reply(prompt, each)) for each in completions]
        transitions = await asyncio.gather(*(attempts.transition(proposal, each, evaluate) for each in answers))
        scores = rewards(transitions)
        replies += [each.content for each in answers]
        if len(set(scores)) > 1:
            groups.append(Group(prompt, completions, entropic_advantages(scores, adaptive_beta(scores))))
    optimiser = torch.optim.Adam(_adapter(model), config.learning_rate, config.adam_betas)
    plain_gradient(model, groups, config.kl)
    optimiser.step()
    optimiser.zero_grad()
    return replies


async def our_step(search: LearningSearch, actor: Actor) -> list[str]:
    loop = LearningLoop(search.config, actor, search, search.seed, search.folder, state=search.folder)
    groups, metrics = await loop.step(1, lambda steps=1, note="": None)
    if not metrics["updated"]:
        raise SystemExit("no group had unequal rewards, so there is no update to time; use a tuned --model")
    return [each.reply.content for group in groups for each in group]


def _adapter(model: Any) -> list[torch.Tensor]:
    return [parameter for parameter in model.parameters() if parameter.requires_grad]


async def compare(config: TestTimeRL, repeats: int) -> None:
    task = resolve_one(config.task, config)
    seconds: dict[Any, list[float]] = {plain_step: [], our_step: []}
    alike = []
    cosines = []
    async with open_actor(config) as actor:
        learner = actor.learner
        first = LearningSearch(config, task, 0, await task.evaluate(task.program, actor.sandbox), actor.sandbox)
        for seed in range(repeats):
            replies = []
            moves = []
            for step, times in seconds.items():
                learner.start(seed, None)
                before = torch.cat([each.detach().flatten() for each in _adapter(learner.model)])
                started = time.perf_counter()
                replies.append(await step(replace(first, seed=seed), actor))
                times.append(time.perf_counter() - started)
                moves.append(
                    (torch.cat([each.detach().flatten() for each in _adapter(learner.model)]) - before).double()
                )
            alike += [a == b for a, b in zip(*replies, strict=True)]
            cosines.append(torch.cosine_similarity(moves[0], moves[1], dim=0).item())
    proposal = first.propose(1)[0]
    tokens = len(actor.chat.prompt(Request(proposal.system, proposal.user, 0, False).messages).tokens)
    ratios = [plain / ours for plain, ours in zip(*seconds.values(), strict=True)]
    cells = [f"{config.parents} × {config.rollouts}", tokens, "bf16" if learner.placement.bf16 else "fp32"]
    cells += [*(f"{median(times):.1f}" for times in seconds.values()), measure.spread(ratios, ".1f")]
    print(
        "|",
        " | ".join(map(str, [*cells, f"{sum(alike)} of {len(alike)}", measure.spread(cosines, ".3f")])),
        "|",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True, help="weights that write valid edits")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("overrides", nargs="*", help="for eft ttrl")
    options = parser.parse_args()
    common = [f"model.path={options.model}", "task=circle_packing_26", "search=short", "max_new_tokens=48", "parents=2"]
    common.append("serve=local")
    join_ranks()
    print(measure.machine())
    print("| Rollouts | Prompt tokens | Type | Plain, s | eft, s | Lead | Same replies | Cosine of the updates |")
    print("|---" * 8 + "|")
    settings = [["rollouts=16"], ["rollouts=64", "parents=1"]]
    if hardware.has_fast_bf16():
        settings.append(["rollouts=16", "model.bf16=false"])
    with tempfile.TemporaryDirectory() as out:
        for setting in settings:
            overrides = [*common, *setting, f"out={out}", *options.overrides]
            asyncio.run(compare(load_config("ttrl", TestTimeRL, overrides), options.repeats))


if __name__ == "__main__":
    main()
