"""Runs every environment and seed of one `eft policy` command."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from eft.config import PolicyConfig
from eft.policy.coding_agent import parse_command, run_agent
from eft.policy.judging import HiddenEpisodes, judge
from eft.policy.ledger import Ledger
from eft.policy.model_agent import PolicyLoop
from eft.sandbox.client import Sandbox
from eft.search.loop import run_loops
from eft.search.results import SearchResult
from eft.search.runner import OpenMutator, Searched, Start
from eft.tasks.gym.arena import Files
from eft.tasks.task import Task
from eft.terminal import progress


async def run_benchmark(
    config: PolicyConfig, tasks: Sequence[Task], fixed: Files | None, open_mutator: OpenMutator, start: Start
) -> Searched:
    """Let the agents spend their budgets, and then judge them. `fixed` is a policy to judge with no agent.

    No hidden episode is played until every agent has ended, so there is nothing yet for one to find.
    """
    async with Sandbox(config.sandbox) as sandbox:
        seeds = config.seed_numbers
        ledgers = [Ledger(task, seed, config.out, config.budget, sandbox) for task in tasks for seed in seeds]
        loops: list[PolicyLoop] = []
        sampling = None
        start()
        if fixed is None:
            with progress("Episodes", len(ledgers) * config.budget, sum(each.spent for each in ledgers)) as advance:
                for ledger in ledgers:
                    ledger.on_charge = advance
                if config.agent:
                    await _run_agents(config, parse_command(config.agent), ledgers)
                else:
                    async with open_mutator(config, sandbox) as mutator:
                        loops = await asyncio.gather(*(PolicyLoop.start(ledger, config) for ledger in ledgers))
                        await run_loops(loops, mutator, config, lambda _: None)  # the ledgers count the progress
                    sampling = mutator.sampling
        hidden = {task.name: HiddenEpisodes(task, config.out, sandbox) for task in tasks}
        with progress("Judging", sum(len(ledger.submissions) + 1 for ledger in ledgers)) as advance:
            judging = (judge(each, hidden[each.task.name], fixed, bool(config.agent), advance) for each in ledgers)
            results = await asyncio.gather(*judging)
    if loops:
        results = list(map(_with_attempts, results, ledgers, loops))
    return results, sampling


async def _run_agents(config: PolicyConfig, command: list[str], ledgers: Sequence[Ledger]) -> None:
    """Run a few agents at a time. One's failure does not interrupt the others."""
    turns = asyncio.Semaphore(config.agents_at_once)

    async def take_turn(ledger: Ledger) -> None:
        async with turns:
            await run_agent(ledger, command, config)

    for failure in await asyncio.gather(*map(take_turn, ledgers), return_exceptions=True):
        if failure:
            raise failure


def _with_attempts(result: SearchResult, ledger: Ledger, loop: PolicyLoop) -> SearchResult:
    """Add what only a model's search has: its outcomes, its tokens and the chosen policy's ancestors."""
    chosen = None if result.selected is None else ledger.submissions[result.selected].attempt
    tallied = loop.tally.result()
    return replace(
        result,
        attempts=tallied.attempts,
        outcomes=tallied.outcomes,
        failures=tallied.failures,
        refused=tallied.refused,
        out_of_context=tallied.out_of_context,
        prompt_tokens=tallied.prompt_tokens,
        completion_tokens=tallied.completion_tokens,
        lineage=loop.tally.lineage(str(chosen)),
    )
