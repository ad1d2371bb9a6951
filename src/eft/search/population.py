"""One search's programs: turns transitions into programs for a chooser, and its choices into prompts."""

import json
import math
from collections.abc import Mapping
from dataclasses import replace

from openevolve.database import Program

from eft.config import SearchSettings
from eft.conversation import Conversation
from eft.identity import digest_text
from eft.records import Transition, failure_score
from eft.search.attempt import Attempts, Proposal
from eft.search.parents import load_chooser
from eft.search.stored_programs import ProgramStore
from eft.search.turns import Thread
from eft.tasks.task import Evaluation, Task

INITIAL_ID = "0"


class Population:
    """Stands between the loop and a chooser. With a `store`, the programs' text is kept there and not in memory."""

    def __init__(
        self,
        task: Task,
        initial: Evaluation,
        settings: SearchSettings,
        seed: int,
        attempts: Attempts,
        store: ProgramStore | None = None,
    ) -> None:
        self.failures_rank_last = True
        self._language = task.language
        self._attempts = attempts
        self._settings = settings
        self._store = store
        self._threads: dict[int, Thread] = {}  # by the attempt that is to be their next turn
        self._first_ids: dict[int, str] = {}  # by the code's hash, since a chooser may give its copies other ids
        self._score_ranges: dict[int, tuple[float, float] | None] = {}  # likewise
        self._failures: list[Program] = []
        self._lowest = math.inf  # of the working programs' scores
        start = self._with_evaluation(Program(id=INITIAL_ID, code=task.program, language=task.language), initial)
        self._chooser = load_chooser(settings)(start, settings, seed)

    def propose(self, iteration: int, notes: Mapping[str, str]) -> Proposal:
        """Choose a parent and build its prompt. `notes` are shown after the parent's feedback."""
        thread = self._threads.get(iteration)
        if thread and (turn := thread.next_turn(notes, self._settings.turns)):
            parent = thread.program
            proposal = self._attempts.propose_turn(iteration, parent, self._first_id(parent), turn, thread.id)
        else:
            self._threads.pop(iteration, None)
            choice = self._chooser.choose(iteration)
            parent = choice.parent
            feedback = {**json.loads(parent.artifacts_json or "{}"), **notes}
            proposal = self._attempts.propose(iteration, choice, self._first_id(parent), feedback)
        return replace(proposal, parent_range=self._score_ranges[digest_text(parent.code)])

    def _first_id(self, program: Program) -> str:
        return self._first_ids[digest_text(program.code)]

    def add(self, proposal: Proposal, transition: Transition) -> None:
        """Tell the chooser how an attempt ended."""
        child = self._child(proposal, transition)
        self._chooser.add(proposal.parent, child)
        if proposal.conversation is not None:
            self._go_on_with_the_conversation(proposal, transition, child)

    def _go_on_with_the_conversation(self, proposal: Proposal, transition: Transition, child: Program | None) -> None:
        """Keep the child if it is better. The next turn is the attempt that takes this one's place in flight."""
        assert proposal.conversation is not None
        earlier = self._threads.pop(proposal.iteration, None)
        better = child if transition.outcome == "imp" else None
        edited = earlier.prompt.edited_after(earlier.last, earlier.kept) if earlier else ()
        self._threads[proposal.iteration + self._settings.in_flight] = Thread(
            id=proposal.conversation,
            prompt=Conversation(self._attempts.style(proposal.rewrite), proposal.user, proposal.history, edited),
            last=transition,
            kept=better is not None,
            program=better or proposal.parent,
            longest_reply=max(transition.reply.completion_tokens or 0, earlier.longest_reply if earlier else 0),
        )

    def _child(self, proposal: Proposal, transition: Transition) -> Program | None:
        parent = proposal.parent
        if transition.child_code is None:
            return None
        code, changes = self._attempts.child(proposal, transition.reply)
        child = Program(
            id=transition.id,
            code=code,
            language=self._language,
            parent_id=parent.id,
            generation=parent.generation + 1,
            iteration_found=proposal.iteration,
            metadata={"changes": changes, "parent_metrics": parent.metrics},
        )
        return self._with_evaluation(child, Evaluation.of_child(transition))

    def _with_evaluation(self, program: Program, evaluation: Evaluation) -> Program:
        program.metrics = dict(evaluation.metrics)
        program.artifacts_json = json.dumps(evaluation.feedback)  # OpenEvolve's field for it
        key = digest_text(program.code)
        self._first_ids.setdefault(key, program.id)
        self._score_ranges[key] = evaluation.score_range
        if self._store:
            program = self._store.keep(program)
        if evaluation.error is None:
            self._lowest = min(self._lowest, evaluation.score)
        else:
            self._failures.append(program)
        # A failure's score of 0 is only low enough while every working program scores more.
        if self._lowest <= 0 and self.failures_rank_last:
            for failure in self._failures:
                failure.metrics = {**failure.metrics, "combined_score": failure_score(self._lowest)}
        return program
