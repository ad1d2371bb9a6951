"""Has a mutator answer the prompts, and journals each prompt's replies so that none is paid for twice."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from eft.identity import sampling_seed
from eft.llm.mutator import Mutator
from eft.llm.token_cap import Capped
from eft.probe.settings import ProbeConfig
from eft.records import Transition
from eft.sandbox import position
from eft.sandbox.client import Sandbox
from eft.search.fixed_prompts import FixedPrompt
from eft.search.journal import Journal, read_transitions
from eft.search.loop import ask_and_save, nothing_answered
from eft.search.reply_scorer import ReplyScorer
from eft.terminal import progress


def prompt_folder(out: Path, prompt: FixedPrompt) -> Path:
    return out / prompt.task.name / prompt.id


async def ask_all(prompts: Sequence[FixedPrompt], config: ProbeConfig, mutator: Mutator, sandbox: Sandbox) -> None:
    """Get and score the replies that the journals in `config.out` lack, all at once."""
    journals = [Journal(prompt_folder(config.out, prompt)) for prompt in prompts]
    capped = Capped(mutator, config)
    if config.token_cap:  # it takes a pass through the journals
        for journal in journals:
            for reply, bound in journal.paid():
                capped.charge(reply, bound)
    scorer = ReplyScorer(sandbox)

    async def attempt(prompt: FixedPrompt, journal: Journal, sample: int) -> Transition:
        position.enter("probe", sample)  # under one name, a model in this process batches all prompts by length
        reply = journal.take_reply(sample)
        if reply is None:
            request = prompt.proposal.request(sampling_seed(prompt.id, sample))
            reply = await ask_and_save(capped, request, journal, sample)
        return await scorer.transition(prompt, reply, sample)

    async def ask(prompt: FixedPrompt, journal: Journal) -> None:
        missing = range(journal.replayed + 1, config.samples + 1)
        attempts = [group.create_task(attempt(prompt, journal, sample)) for sample in missing]
        for each in attempts:
            journal.save(await each)
            advance()
        journal.close()

    done = sum(journal.replayed for journal in journals)
    with progress("Probing", len(prompts) * config.samples, done) as advance:
        async with asyncio.TaskGroup() as group:
            for prompt, journal in zip(prompts, journals, strict=True):
                group.create_task(ask(prompt, journal))
    _stop_if_nothing_was_answered(journals)
    scorer.warn_of_failed_parents()


def _stop_if_nothing_was_answered(journals: Sequence[Journal]) -> None:
    """A server that refuses every prompt is a wrong set-up and no result, so its refusals are not kept."""
    if all(each.reply.refused for journal in journals for each in read_transitions(journal.path)):
        refusal = next(read_transitions(journals[0].path)).error
        for journal in journals:
            journal.discard()
        raise nothing_answered(refusal)
