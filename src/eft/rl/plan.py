"""What `eft rl` will train on, worked out without importing torch: its tasks, its prompts and its identity."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from eft.config.rl import OnlineRL
from eft.errors import UserError
from eft.identity import Identity, digest
from eft.lengths import BYTES_PER_TOKEN
from eft.models.checkpoints import TINY, Provenance, hash_model, locate, refuse_adapter
from eft.runs import NOTHING_UPCOMING, Upcoming
from eft.search.fixed_prompts import DrawnPrompts, FixedPrompt
from eft.search.past_searches import PastSearches, held_out_by_content, searched_tasks
from eft.tasks.held_out import held_out_by_name, is_named

_PROMPTS_MEASURED = 200


@dataclass(frozen=True)
class RLPlan:
    """The prompts of a run. Its steps take the tasks in turn, so each has the same share however long its searches."""

    config: OnlineRL
    searches: Sequence[PastSearches]
    drawn: DrawnPrompts
    left_out: list[str]  # the held-out tasks among the searches

    @classmethod
    def make(cls, config: OnlineRL, upcoming: Upcoming = NOTHING_UPCOMING) -> Self:
        searches = [PastSearches.open(folder) for folder in config.parents]
        searched = sorted({name for each in searches for name in each.saved.tasks})
        for pattern in config.hold_out:
            if not any(is_named(name, [pattern]) for name in searched):
                raise UserError(f"hold_out={pattern} matches none of the tasks of parents=: {', '.join(searched)}")
        start = starting_folder(config, upcoming)
        provenance = Provenance.read(start) if start else None
        patterns = [*config.hold_out, *(provenance.hold_out if provenance else [])]
        left_out = {name for name in searched if held_out_by_name(name) or is_named(name, patterns)}
        # Those are not even resolved, unless tasks= names them: they may need data that is not here.
        wanted = config.tasks or [name for name in searched if name not in left_out]
        found = searched_tasks(searches, config, config.sandbox.gpu, wanted) if wanted else {}
        left_out |= held_out_by_content(found).keys()
        tasks = [task for name, task in found.items() if name not in left_out]
        if not tasks:
            raise UserError(
                f"every task to train on is held out ({', '.join(sorted(left_out))}); "
                "give parents= the searches of training tasks, as `eft collect` makes them"
            )
        return cls(config, searches, DrawnPrompts(searches, tasks, config.seed), sorted(left_out))

    @cached_property
    def _indexes_by_task(self) -> list[list[int]]:
        by_task = defaultdict(list)
        for index, place in enumerate(self.drawn.places):
            by_task[place.task].append(index)
        # In a seeded order, so that a short run on many tasks does not take those whose names come first.
        return [by_task[task] for task in sorted(by_task, key=lambda task: digest(self.config.seed, task))]

    def indexes(self, steps: range) -> list[int]:
        """Where the prompts of these steps are in `drawn`. A task that runs out of prompts starts again."""
        by_task = self._indexes_by_task
        indexes = []
        for number in range((steps.start - 1) * self.config.prompts, (steps.stop - 1) * self.config.prompts):
            turn, task = divmod(number, len(by_task))
            indexes.append(by_task[task][turn % len(by_task[task])])
        return indexes

    def prompts(self, step: int) -> list[FixedPrompt]:
        return [self.drawn[index] for index in self.indexes(range(step, step + 1))]

    def tasks_of(self, steps: int) -> list[str]:
        """The tasks that the first steps ask about."""
        return sorted({self.drawn.places[index].task for index in self.indexes(range(1, steps + 1))})

    def describe(self) -> str:
        config = self.config
        indexes = self.indexes(range(1, config.steps + 1))
        sample = indexes[:_PROMPTS_MEASURED]
        characters = sum(len(self.drawn[index].proposal.request(seed=0).text) for index in sample) / len(sample)
        rollouts = config.steps * config.rollouts_per_step
        lines = [
            f"{config.steps} steps of {config.prompts} prompts × {config.rollouts} rollouts, on "
            f"{len(self.tasks_of(config.steps))} task(s), with {len(set(indexes)):,} of their {len(self.drawn):,} "
            "prompts.",
            f"Estimated tokens: {len(indexes) * characters / BYTES_PER_TOKEN:,.0f} in prompts, and at most "
            f"{rollouts * config.max_new_tokens:,} in {rollouts:,} replies.",
        ]
        if config.token_budget:
            lines.append(f"It ends sooner if it has trained on {config.token_budget:,} tokens.")
        if self.left_out:
            lines.append(f"Left out, since they are held out: {', '.join(self.left_out)}.")
        return "\n".join(lines)


def identify_rl(config: OnlineRL, plan: RLPlan | None, upcoming: Upcoming = NOTHING_UPCOMING) -> Identity:
    """`plan` is None while a pipeline has yet to make the searches."""
    weights = config.model.weights
    inputs = {}
    if not upcoming.includes(weights):
        inputs["weights"] = TINY if weights == TINY else hash_model(locate(weights))
        if plan:  # which tasks are held out depends on the checkpoint
            inputs["prompts"] = plan.drawn.digest
    identity = Identity.of("rl", config, inputs)
    return replace(identity, ignored=(*identity.ignored, "parents", "save_steps"))  # the folders may move


def starting_folder(config: OnlineRL, upcoming: Upcoming) -> Path | None:
    """The checkpoint to start from, if it is there to read. One that RL cannot start from is refused."""
    weights = config.model.weights
    if weights == TINY or upcoming.includes(weights):
        return None
    folder = locate(weights, with_weights=False)
    refuse_adapter(folder)
    return folder
