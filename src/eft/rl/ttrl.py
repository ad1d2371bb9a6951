"""The work of `eft ttrl`: its seeds one after another, each with a new adapter."""

from dataclasses import replace
from functools import partial

from accelerate.utils import broadcast_object_list

from eft.config import TestTimeRL
from eft.llm.mutator import Sampling
from eft.models import hardware
from eft.models.checkpoints import Provenance
from eft.models.thinking import resolve_thinking, template_of
from eft.rl.actor import open_actor
from eft.rl.learning_loop import LearningLoop
from eft.rl.learning_search import LearningSearch
from eft.search.progress import save_progress
from eft.search.runner import Searched, Start, initial_evaluations
from eft.tasks.held_out import held_out_by_name
from eft.tasks.task import Task
from eft.terminal import progress


async def discover(config: TestTimeRL, task: Task, start: Start) -> Searched:
    """One result per seed."""
    results = []
    async with open_actor(config) as actor:
        first = await initial_evaluations(config.out, [task], actor.sandbox, start) if hardware.rank() == 0 else None
        initial = broadcast_object_list([first])[0][task.name]
        with progress("Rollouts", config.seeds * config.iterations) as advance:
            for seed in range(config.seeds):
                search = LearningSearch(config, task, seed, initial, actor.sandbox)
                loop = LearningLoop(config, actor, search, seed, search.folder, state=search.folder)
                await loop.run(advance, partial(save_progress, search.folder, search.tally))
                if hardware.rank() == 0:
                    await search.tally.measure_afresh(search.measurer)
                    results.append(replace(search.tally.result(), mean_rewards=search.mean_rewards))
                    search.tally.write_best(search.folder)
                    if config.learn:
                        actor.publish(search.folder / "adapter", _provenance(loop, task.name))
    thinking = resolve_thinking(template_of(config.model.weights) or "", config.thinking)
    return results, Sampling(config.temperature, 1, thinking, context=actor.chat.context)


def _provenance(loop: LearningLoop, task: str) -> Provenance:
    stage = loop.describe("ttrl")
    return loop.actor.origin.after(stage, [task], filter(None, [held_out_by_name(task)]))
