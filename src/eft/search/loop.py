"""One search: a task, a seed and a budget of attempts."""

import asyncio
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import count, takewhile

from eft.config import SearchConfig
from eft.errors import UserError
from eft.llm.mutator import Mutator
from eft.llm.token_cap import Capped, prompt_bound
from eft.prompts import normalise
from eft.records import Reply, Transition
from eft.sandbox.client import Sandbox
from eft.search.attempt import Attempts, Proposal
from eft.search.journal import Journal
from eft.search.measurement import Measurer
from eft.search.population import Population
from eft.search.tally import Tally
from eft.tasks.task import Evaluation, Task

OnAttempt = Callable[[Transition], None]


class SearchLoop:
    """Proposes attempts, gets their replies and scores, and journals them. A journal that exists is replayed first."""

    def __init__(self, task: Task, seed: int, initial: Evaluation, config: SearchConfig, sandbox: Sandbox) -> None:
        self.task = task
        self.config = config
        self.measurer = Measurer(task, initial, sandbox)
        self.at_once = config.search.in_flight
        self._attempts = Attempts(task, config.search, seed)
        self.journal = Journal(config.out / self._attempts.run)
        self._population = Population(task, initial, config.search, seed, self._attempts)
        self.tally = Tally(task, seed, initial, config.max_new_tokens)

    def continues(self, iteration: int) -> bool:
        return iteration <= self.config.iterations

    def notes(self, iteration: int) -> Mapping[str, str]:
        """What else the prompt shows, after the parent's feedback."""
        return {}

    async def evaluate(self, proposal: Proposal, reply: Reply, child: str) -> Evaluation:
        return await self.measurer.child(child, proposal.parent.code, proposal.parent_evaluation)

    async def run(self, mutator: Mutator, on_attempt: OnAttempt) -> None:
        """Keep `at_once` attempts in flight, and file the results in order.

        Each prompt then depends on the seed and the earlier replies alone, so resuming is replaying the journal.
        """
        in_flight: deque[tuple[Proposal, asyncio.Task[Transition]]] = deque()

        async def commit_until(left: int) -> None:
            while len(in_flight) > left:
                proposal, attempt = in_flight.popleft()
                self._commit(proposal, await attempt)
                on_attempt(attempt.result())

        async with asyncio.TaskGroup() as group:
            for iteration in takewhile(self.continues, count(1)):
                proposal = self._population.propose(iteration, self.notes(iteration))
                in_flight.append((proposal, group.create_task(self._attempt(proposal, mutator))))
                await commit_until(self.at_once - 1)
            await commit_until(0)
        self.journal.close()

    async def _attempt(self, proposal: Proposal, mutator: Mutator) -> Transition:
        if done := self.journal.done.pop(proposal.iteration, None):
            if (done.system, done.history, done.user) != (proposal.system, proposal.history, proposal.user):
                raise UserError(
                    f"{self.journal.path}, line {proposal.iteration} does not replay: the task or the prompts "
                    "have changed; choose another out="
                )
            return done
        reply = await self._reply(proposal, mutator)
        return await self._attempts.transition(proposal, reply, partial(self.evaluate, proposal, reply))

    async def _reply(self, proposal: Proposal, mutator: Mutator) -> Reply:
        if proposal.iteration in self.journal.replies:
            return self.journal.replies.pop(proposal.iteration)
        request = proposal.request(self._attempts.seed(proposal.iteration))
        reply = normalise(await mutator.reply(request))
        if mutator.sampling:
            reply = replace(reply, context=mutator.sampling.context)
        self.journal.save_reply(proposal.iteration, reply, prompt_bound(request))
        return reply

    def _commit(self, proposal: Proposal, transition: Transition) -> None:
        if proposal.iteration > self.journal.replayed:
            self.journal.save(transition)
        # In format 1 a failure scored 0 on any scale, and its prompts replay only if it still does.
        self._population.failures_rank_last = proposal.iteration > self.journal.in_format_1
        self._population.add(proposal, transition)
        self.tally.add(transition)


async def run_loops(loops: Sequence[SearchLoop], mutator: Mutator, config: SearchConfig, on_attempt: OnAttempt) -> None:
    """Run all the searches at once, and together within the cap on tokens."""
    capped = Capped(mutator, config)
    for loop in loops:
        for reply, bound in loop.journal.paid:
            capped.charge(reply, bound)
    async with asyncio.TaskGroup() as group:
        for loop in loops:
            group.create_task(loop.run(capped, on_attempt))
    _stop_if_nothing_was_answered(loops)


def _stop_if_nothing_was_answered(loops: Sequence[SearchLoop]) -> None:
    """Stop if the server refused every prompt. That is a wrong set-up and no result, so the refusals are not kept."""
    refusals = [refusal for loop in loops for refusal in loop.tally.refusals]
    if refusals and len(refusals) == sum(loop.tally.attempts for loop in loops):
        for loop in loops:
            loop.journal.discard()
        raise UserError(
            f"no prompt was answered, not even the first prompt ({refusals[0]}); if the context is too short, "
            "give the model a longer one or try search=short"
        )
