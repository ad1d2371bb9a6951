"""One search: a task, a seed and a budget of attempts."""

import asyncio
import sys
import zlib
from collections import deque
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import count, takewhile

from eft.config import SearchConfig
from eft.errors import UserError
from eft.llm.mutator import Mutator, Request
from eft.llm.token_cap import Capped, prompt_bound
from eft.prompts import normalise
from eft.records import Reply, Transition
from eft.sandbox import position
from eft.sandbox.client import Sandbox
from eft.search.attempt import Attempts, Proposal
from eft.search.journal import Journal
from eft.search.measurement import Measurer
from eft.search.population import Population
from eft.search.progress import STATE, SearchState, read_state, save_state
from eft.search.stored_programs import ProgramStore
from eft.search.tally import Tally
from eft.tasks.task import Evaluation, Task

OnAttempt = Callable[[Transition], None]

_SAVE_EVERY_SECONDS = 2
_REQUESTS_QUEUED = 128  # besides those that the servers are answering; the other prompts stay compressed


class _Waiting:
    """An attempt in flight. Its prompt is kept compressed: it may show eight programs, and thousands wait at once."""

    def __init__(self, proposal: Proposal) -> None:
        self.without_prompt = replace(proposal, user="")
        self._user = zlib.compress(proposal.user.encode(errors="surrogatepass"), level=1)

    def proposal(self) -> Proposal:
        return replace(self.without_prompt, user=zlib.decompress(self._user).decode(errors="surrogatepass"))


class SearchLoop:
    """Proposes attempts, gets their replies and scores, and journals them. A journal that exists is replayed first."""

    def __init__(
        self,
        task: Task,
        seed: int,
        initial: Evaluation,
        config: SearchConfig,
        sandbox: Sandbox,
        store: ProgramStore | None = None,
    ) -> None:
        self.task = task
        self.config = config
        self.measurer = Measurer(task, initial, sandbox)
        self.at_once = config.search.in_flight
        self._attempts = Attempts(task, config.search, seed)
        self.folder = config.out / self._attempts.run
        self.journal = Journal(self.folder)
        self.state = read_state(self.folder)
        self._population = Population(task, initial, config.search, seed, self._attempts, store)
        self.tally = Tally(task, seed, initial, config.max_new_tokens)

    def continues(self, iteration: int) -> bool:
        return iteration <= self.config.iterations

    def notes(self, iteration: int) -> Mapping[str, str]:
        """What else the prompt shows, after the parent's feedback."""
        return {}

    async def evaluate(self, proposal: Proposal, reply: Reply, child: str) -> Evaluation:
        return await self.measurer.child(child, proposal.parent.code, proposal.parent_evaluation)

    async def conclude(self) -> None:
        """What is left to do after the last attempt."""

    def save_state(self) -> None:
        """Let others see the latest attempts. A replay has nothing to show until it is past those saved before."""
        if self.tally.attempts > (self.state.result.attempts if self.state else 0):
            self.state = save_state(self.folder, self.tally)

    def discard(self) -> None:
        """Remove all that the search has written."""
        (self.folder / STATE).unlink(missing_ok=True)
        self.tally.best_file(self.folder).unlink(missing_ok=True)
        self.journal.discard()

    async def run(self, mutator: Mutator, asking: asyncio.Semaphore, on_attempt: OnAttempt) -> None:
        """Keep `at_once` attempts in flight, and file the results in order.

        Each prompt then depends on the seed and the earlier replies alone, so resuming is replaying the journal.
        `asking` limits the requests of all searches together.
        """
        in_flight: deque[tuple[_Waiting, asyncio.Task[Transition]]] = deque()

        def file(waiting: _Waiting, transition: Transition) -> None:
            proposal = waiting.proposal()
            transition = replace(transition, user=proposal.user)
            self.commit(proposal, transition)
            on_attempt(transition)

        async def commit_until(left: int) -> None:
            while len(in_flight) > left:
                waiting, attempt = in_flight.popleft()
                file(waiting, await attempt)

        async with asyncio.TaskGroup() as group:
            for iteration in takewhile(self.continues, count(1)):
                waiting = _Waiting(self._population.propose(iteration, self.notes(iteration)))
                in_flight.append((waiting, group.create_task(self._attempt(waiting, mutator, asking))))
                await commit_until(self.at_once - 1)
            await commit_until(0)
        self.journal.close()

    async def _attempt(self, waiting: _Waiting, mutator: Mutator, asking: asyncio.Semaphore) -> Transition:
        """The attempt's transition, without its prompt."""
        proposal = waiting.without_prompt
        position.enter(self._attempts.run, proposal.iteration, self.task.timed)
        if proposal.iteration <= self.journal.replayed:
            return self._replay(waiting.proposal())
        reply = self.journal.take_reply(proposal.iteration)
        if reply is None:
            async with asking:
                reply = await self._ask(waiting.proposal(), mutator)
        return await self._attempts.transition(proposal, reply, partial(self.evaluate, proposal, reply))

    def _replay(self, proposal: Proposal) -> Transition:
        done = self.journal.replay(proposal.iteration)
        if (done.system, done.history, done.user) != (proposal.system, proposal.history, proposal.user):
            raise UserError(
                f"{self.journal.path}, line {proposal.iteration} does not replay: the task or the prompts "
                "have changed; choose another out="
            )
        if proposal.iteration > self.journal.in_format_1:
            self.measurer.remember(done)
        return replace(done, history=proposal.history, user="")

    async def _ask(self, proposal: Proposal, mutator: Mutator) -> Reply:
        request = proposal.request(self._attempts.seed(proposal.iteration))
        return await ask_and_save(mutator, request, self.journal, proposal.iteration)

    def commit(self, proposal: Proposal, transition: Transition) -> None:
        """File an attempt whose turn has come."""
        if proposal.iteration > self.journal.replayed:
            self.journal.save(transition)
        # In format 1 a failure scored 0 on any scale, and its prompts replay only if it still does.
        self._population.failures_rank_last = proposal.iteration > self.journal.in_format_1
        self._population.add(proposal, transition)
        self.tally.add(transition)
        if proposal.iteration == self.journal.replayed:
            self.tally.restart_clock()


async def ask_and_save(mutator: Mutator, request: Request, journal: Journal, number: int) -> Reply:
    """Get the reply for the attempt with this number, and save it at once so that it is never paid for twice."""
    reply = normalise(await mutator.reply(request))
    if mutator.sampling:
        reply = replace(reply, context=mutator.sampling.context)
    journal.save_reply(number, reply, prompt_bound(request))
    return reply


async def run_loops(
    loops: Sequence[SearchLoop],
    mutator: Mutator,
    config: SearchConfig,
    on_attempt: OnAttempt,
    finished: Sequence[SearchState] = (),
    joining: Sequence[Callable[[], Awaitable[Sequence[SearchLoop]]]] = (),
) -> None:
    """Run all the searches at once, and together within the cap on tokens.

    Those `finished` by earlier commands count towards it too. Each of `joining` gives new ones, once they are ready.
    """
    loops = list(loops)
    capped = Capped(mutator, config, spent=sum(state.charged_tokens for state in finished))
    if config.token_cap:  # it takes a pass through the journals
        for loop in loops:
            for reply, bound in loop.journal.paid():
                capped.charge(reply, bound)
    asking = asyncio.Semaphore(_most_requests(mutator, config))
    unanswered: list[SearchLoop] = []

    async def run(loop: SearchLoop) -> None:
        await loop.run(capped, asking, on_attempt)
        if loop.tally.attempts and loop.tally.refused == loop.tally.attempts:
            unanswered.append(loop)
        else:
            await loop.conclude()

    async def join(when_ready: Callable[[], Awaitable[Sequence[SearchLoop]]]) -> None:
        new = await when_ready()
        loops.extend(new)
        await asyncio.wait([group.create_task(run(loop)) for loop in new])

    try:
        async with asyncio.TaskGroup() as group:
            running = [group.create_task(run(loop)) for loop in loops]
            running += [group.create_task(join(each)) for each in joining]
            while running:
                running = list((await asyncio.wait(running, timeout=_SAVE_EVERY_SECONDS))[1])
                for loop in loops:
                    loop.save_state()
    finally:
        for loop in loops:
            loop.save_state()
    if unanswered and not finished and all(loop.tally.refused == loop.tally.attempts for loop in loops):
        for loop in loops:
            loop.discard()
        raise nothing_answered(unanswered[0].tally.first_refusal)
    for loop in unanswered:
        await loop.conclude()


def _most_requests(mutator: Mutator, config: SearchConfig) -> int:
    if starts_together(mutator):  # it makes its batches from all of them
        return sys.maxsize
    return config.endpoint.concurrency * max(len(config.endpoint.urls), 1) + _REQUESTS_QUEUED


def starts_together(mutator: Mutator) -> bool:
    """Whether its replies repeat only if every search starts at once, as those of a model in this process."""
    return bool(getattr(mutator, "starts_together", False))


def nothing_answered(refusal: str | None) -> UserError:
    """The error for a server that refused every prompt. That is a wrong set-up and no result, so nothing is kept."""
    return UserError(
        f"no prompt was answered, not even the first prompt ({refusal}); if the context is too short, "
        "give the model a longer one or try search=short"
    )
