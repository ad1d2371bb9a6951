"""Policy runs beside the published agents, the random policy and the starter policy."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean, median

from eft.analysis.evaluations import ReportedRun, StoredSearch
from eft.analysis.report_data import Allocation, Leaderboard, LeaderboardRow, PolicyReturns
from eft.analysis.samples import Sample
from eft.search.results import SubmissionResult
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


def leaderboard(runs: Sequence[ReportedRun], tasks: Sequence[str]) -> Leaderboard:
    """Rank the agents. If the report has tasks of Core16, it is on those alone: the published agents have no others."""
    ranked = [task for task in tasks if published(task)] or list(tasks)
    means: dict[str, dict[str, float | None]] = defaultdict(dict)
    on_the_papers: dict[str, dict[str, float | None]] = defaultdict(dict)
    for task in ranked:
        for name, mean in published(task).items():
            if name != "random":
                means[f"{name} (published)"][task] = mean
        first = runs[0].searches(task)[0]
        means["random policy"][task] = first.random
        means["starter policy"][task] = first.initial
        for run in runs:
            searches = run.searches(task)
            means[run.label][task] = _mean(searches, lambda search: None if search.error else search.best)
            if any(search.secret_returns for search in run.results):
                on_the_papers[run.label][task] = _mean(searches, lambda search: search.held_out_mean)
    scores = rank_scores(means)
    order = sorted(scores, key=scores.__getitem__, reverse=True)
    return Leaderboard(ranked, [LeaderboardRow(name, scores[name], means[name]) for name in order], dict(on_the_papers))


def policy_returns(searches: Sequence[StoredSearch]) -> PolicyReturns:
    def chosen(search: StoredSearch) -> SubmissionResult | None:
        return None if search.selected is None else search.submissions[search.selected]

    return PolicyReturns(
        training=_mean(searches, lambda search: each.training_mean if (each := chosen(search)) else None),
        validation=_mean(searches, lambda search: each.validation_mean if (each := chosen(search)) else None),
        held_out=_mean(searches, lambda search: search.held_out_mean),
        secret=_mean(searches, lambda search: search.best if search.secret_returns else None),
        failed=sum(search.error is not None for search in searches),
    )


def _mean(searches: Sequence[StoredSearch], value: Callable[[StoredSearch], float | None]) -> float | None:
    """The mean over seeds and trainings, or None if the policy failed on any."""
    values = [value(search) for search in searches]
    return None if None in values else float(Sample.of(searches, values).centre)


def allocation(run: ReportedRun) -> Allocation:
    submissions = [each for search in run.results for each in search.submissions]
    sizes = [each.episodes for each in submissions] or [0]
    lost = sum(each.episodes for each in submissions if each.training_mean is None)
    return Allocation(
        spent=fmean(search.episodes or 0 for search in run.results),
        submissions=len(submissions) / len(run.results),
        episodes_per_submission=(min(sizes), median(sizes), max(sizes)),
        lost_to_failures=lost / len(run.results),
    )
