"""Policy runs beside the published agents, the random policy and the starter policy."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean, median
from typing import Any

from eft.analysis.evaluations import Evaluated
from eft.tasks.gym.environments import published

Means = Mapping[str, Mapping[str, float | None]]  # by agent and task; None where a policy failed


def rank_scores(means: Means) -> dict[str, float]:
    """EvoPolicyGym's: the mean over tasks of 1 − (rank − 1)/(N − 1). Ties share the better rank."""

    def value(agent: str, task: str) -> float:
        mean = means[agent][task]
        return -math.inf if mean is None else mean

    return {
        agent: fmean(
            1 - sum(value(other, task) > value(agent, task) for other in means) / (len(means) - 1) for task in tasks
        )
        for agent, tasks in means.items()
    }


def leaderboard(runs: Sequence[Evaluated], tasks: Sequence[str]) -> dict[str, Any]:
    """Where the report has tasks of Core16 it ranks on those alone, since the published agents have no others."""
    ranked = [task for task in tasks if published(task)] or list(tasks)
    means: dict[str, dict[str, float | None]] = {}
    for task in ranked:
        first = runs[0].searches(task)[0]
        entrants: dict[str, float | None] = {f"{name} (published)": mean for name, mean in published(task).items()}
        entrants.pop("random (published)", None)
        entrants |= {"random policy": first["random"], "starter policy": first["initial"]}
        for run in runs:
            values = [search["held_out_mean"] for search in run.searches(task)]
            entrants[run.label] = None if None in values else fmean(values)
        for name, mean in entrants.items():
            means.setdefault(name, {})[task] = mean
    scores = rank_scores(means)
    order = sorted(scores, key=scores.__getitem__, reverse=True)
    return {
        "tasks": ranked,
        "rows": [{"agent": name, "rank_score": scores[name], "means": means[name]} for name in order],
    }


def allocation(run: Evaluated, tasks: Sequence[str]) -> dict[str, Any]:
    """How a run spent its episodes."""
    searches = [search for task in tasks for search in run.searches(task)]
    submissions = [each for search in searches for each in search["submissions"]]
    sizes = [each["episodes"] for each in submissions] or [0]
    return {
        "spent": fmean(search["episodes"] for search in searches),
        "submissions": len(submissions) / len(searches),
        "episodes_per_submission": [min(sizes), median(sizes), max(sizes)],
        "lost_to_failures": sum(each["episodes"] for each in submissions if each["training_mean"] is None)
        / len(searches),
    }
