"""One search: a task, a seed and a budget of attempts."""

import asyncio
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from eft.config import Searching
from eft.errors import UserError
from eft.prompts import BadReply, apply_reply, normalise
from eft.records import Reply, Transition
from eft.runs import digest, write_text
from eft.sandbox.client import Sandbox
from eft.search.journal import Journal
from eft.search.mutator import Mutator, Request
from eft.search.population import Population, Proposal
from eft.search.tally import Tally
from eft.tasks.task import SUFFIXES, Evaluation, Task

_UNUSABLE = {"length": "the reply was cut off", "prompt_too_long": "the prompt exceeds the model's context"}


@dataclass
class SearchLoop:
    task: Task
    seed: int
    initial: Evaluation
    config: Searching
    mutator: Mutator
    sandbox: Sandbox
    on_attempt: Callable[[Transition], None]

    def __post_init__(self) -> None:
        self._name = f"{self.task.name}/seed-{self.seed}"
        self._journal = Journal(self.config.out / self._name)
        self._population = Population(self.task, self.initial, self.config.search, self.seed)
        self._tally = Tally(self.task.program, self.initial)

    def paid_replies(self) -> list[Reply]:
        """Those of earlier runs of this command."""
        done = {iteration: transition.reply for iteration, transition in self._journal.done.items()}
        return list((self._journal.replies | done).values())

    async def run(self) -> dict[str, Any]:
        """Keep one attempt in flight per island, and file the results in order.

        Each prompt then depends on the seed and the earlier replies alone, so resuming is replaying the journal.
        """
        in_flight: deque[tuple[Proposal, asyncio.Task[Transition]]] = deque()
        async with asyncio.TaskGroup() as group:
            for iteration in range(1, self.config.iterations + 1):
                proposal = self._population.propose(iteration)
                in_flight.append((proposal, group.create_task(self._attempt(proposal))))
                last = iteration == self.config.iterations
                while len(in_flight) >= (1 if last else self.config.search.islands):
                    oldest, attempt = in_flight.popleft()
                    self._commit(oldest, await attempt)
        self._journal.close()
        best = self._journal.path.with_name("best" + SUFFIXES.get(self.task.language, ".txt"))
        write_text(best, self._tally.best_code)
        return {"task": self.task.name, "seed": self.seed, **self._tally.result()}

    async def _attempt(self, proposal: Proposal) -> Transition:
        if done := self._journal.done.pop(proposal.iteration, None):
            if (done.system, done.user) != (proposal.system, proposal.user):
                raise UserError(
                    f"{self._journal.path}, line {proposal.iteration} does not replay: the task or the prompts "
                    "have changed; choose another out="
                )
            return done
        reply, parent = await self._reply(proposal), proposal.parent
        child, error, evaluation = None, None, Evaluation({})
        try:
            child = self._child(proposal, reply)[0]
        except BadReply as bad:
            error = str(bad)
        if child == parent.code:
            evaluation = Evaluation(parent.metrics)
        elif child is not None:
            evaluation = await self.task.evaluate(child, self.sandbox)
        return Transition(
            task=self.task.name,
            run=self._name,
            scaffold="eft",
            id=str(proposal.iteration),
            system=proposal.system,
            user=proposal.user,
            reply=reply,
            parent_code=parent.code,
            child_code=child,
            parent_metrics=parent.metrics,
            child_metrics=evaluation.metrics,
            parent_id=self._population.origin(parent),
            iteration=proposal.iteration,
            domain=self.task.domain,
            error=error,
            feedback=evaluation.feedback,
            drawing=evaluation.drawing,
        )

    async def _reply(self, proposal: Proposal) -> Reply:
        if proposal.iteration in self._journal.replies:
            return self._journal.replies.pop(proposal.iteration)
        seed = int(digest(self._name, proposal.iteration), 16) % 2**31
        reply = await self.mutator.reply(Request(proposal.system, proposal.user, seed, proposal.rewrite))
        if reply.finish_reason == "prompt_too_long" and proposal.iteration == 1:
            raise UserError(f"even the first prompt of {self.task.name} exceeds the model's context; try search=short")
        reply = normalise(reply)
        self._journal.save_reply(proposal.iteration, reply)
        return reply

    def _child(self, proposal: Proposal, reply: Reply) -> tuple[str, str]:
        if reply.finish_reason in _UNUSABLE:
            raise BadReply(_UNUSABLE[reply.finish_reason])
        child, changes = apply_reply(proposal.parent.code, reply.content, proposal.rewrite, self.task.language)
        if len(child) > self.config.search.max_code_length:
            raise BadReply(f"the child is longer than {self.config.search.max_code_length} characters")
        return child, changes

    def _commit(self, proposal: Proposal, transition: Transition) -> None:
        if proposal.iteration > self._journal.replayed:
            self._journal.save(transition)
        evaluation = Evaluation(transition.child_metrics, transition.feedback, transition.drawing)
        if transition.child_code not in (None, proposal.parent.code):
            self._population.add(proposal, *self._child(proposal, transition.reply), evaluation)
        self._tally.add(transition, evaluation)
        self.on_attempt(transition)
