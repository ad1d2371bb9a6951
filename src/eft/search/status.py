"""How far each task's searches have come: what the terminal, W&B and `eft show` say of them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from eft.search.progress import SearchState
from eft.search.results import AttemptCounts
from eft.tasks.task import TaskDescription
from eft.terminal import Details, duration

_COLUMNS = ("task", "attempts", "start", "best", "Imp", "valid", "top failure", "per hour", "left")


@dataclass(frozen=True)
class TaskStatus:
    """One task's searches, with all of their seeds together."""

    task: str
    planned: int  # attempts
    outcomes: AttemptCounts
    start: float | None
    best: float | None
    failure: str | None  # the commonest reason for an invalid attempt
    per_hour: float | None  # attempts
    seconds_left: float | None  # if each search keeps its rate; None until one has a rate

    @property
    def valid_share(self) -> float | None:
        return self.outcomes.valid / self.outcomes.total if self.outcomes.total else None


def task_statuses(
    tasks: Mapping[str, TaskDescription], states: Iterable[SearchState], seeds: int, iterations: int
) -> list[TaskStatus]:
    """`seeds` is how many searches each task has, of which some may have no state yet."""
    by_task = defaultdict(list)
    for state in states:
        by_task[state.result.task].append(state)
    return [_status(name, task.maximize, by_task[name], seeds, iterations) for name, task in tasks.items()]


def _status(task: str, maximize: bool, states: Sequence[SearchState], seeds: int, iterations: int) -> TaskStatus:
    results = [state.result for state in states]
    best_of = max if maximize else min
    failures = sum((Counter(result.failures) for result in results), Counter[str]())
    going = [state for state in states if state.result.attempts < iterations]
    rates = [state.attempts_per_second for state in going if state.attempts_per_second]
    return TaskStatus(
        task=task,
        planned=seeds * iterations,
        outcomes=sum((result.outcomes or AttemptCounts() for result in results), AttemptCounts()),
        start=results[0].initial if results else None,
        best=best_of((result.best for result in results if result.best is not None), default=None),
        failure=failures.most_common(1)[0][0] if failures else None,
        per_hour=3600 * sum(rates) if rates else None,
        seconds_left=_until_the_last_seed_ends(going, seeds - len(states), iterations),
    )


def _until_the_last_seed_ends(going: Sequence[SearchState], not_begun: int, iterations: int) -> float | None:
    """Seconds. A search that has no rate of its own yet is given the mean of the others'."""
    searches = [(iterations - state.result.attempts, state.attempts_per_second) for state in going]
    searches += [(iterations, None)] * not_begun
    rates = [rate for _, rate in searches if rate]
    if searches and not rates:
        return None
    return max((left / (rate or fmean(rates)) for left, rate in searches), default=0)


def describe(statuses: Sequence[TaskStatus]) -> Details:
    """A line for the whole run, and a row for each task."""
    outcomes = sum((status.outcomes for status in statuses), AttemptCounts())
    parts = [f"{outcomes.imp} Imp"]
    if outcomes.total:
        parts.append(f"{outcomes.valid / outcomes.total:.0%} valid")
    if per_hour := _total_per_hour(statuses):
        parts.append(f"{_rate(per_hour)} per hour")
    if seconds := _seconds_left(statuses):
        parts.append(f"about {duration(seconds)} left")
    return Details(", ".join(parts), _COLUMNS, [_row(status) for status in statuses], spare=("start", "Imp"))


def as_metrics(statuses: Sequence[TaskStatus]) -> dict[str, float | str]:
    """The same for W&B, which groups its charts by what stands before the slash."""
    outcomes = sum((status.outcomes for status in statuses), AttemptCounts())
    metrics: dict[str, float | str | None] = {
        "attempts": outcomes.total,
        "imp": outcomes.imp,
        "valid_share": outcomes.valid / outcomes.total if outcomes.total else None,
        "attempts_per_hour": _total_per_hour(statuses),
        "seconds_left": _seconds_left(statuses),
    }
    for status in statuses:
        of_task = {
            "attempts": status.outcomes.total,
            "best": status.best,
            "imp": status.outcomes.imp,
            "valid_share": status.valid_share,
            "commonest_failure": status.failure,
            "attempts_per_hour": status.per_hour,
            "seconds_left": status.seconds_left,
        }
        metrics |= {f"{status.task}/{name}": value for name, value in of_task.items()}
    return {name: value for name, value in metrics.items() if value is not None}


def _total_per_hour(statuses: Sequence[TaskStatus]) -> float:
    return sum(status.per_hour or 0 for status in statuses)


def _seconds_left(statuses: Sequence[TaskStatus]) -> float | None:
    """That of the slowest task, among those that have a rate."""
    return max((status.seconds_left for status in statuses if status.seconds_left is not None), default=None)


def _row(status: TaskStatus) -> list[str]:
    left = status.seconds_left
    return [
        status.task,
        f"{status.outcomes.total}/{status.planned}",
        as_value(status.start),
        as_value(status.best),
        str(status.outcomes.imp),
        "" if status.valid_share is None else f"{status.valid_share:.0%}",
        status.failure or "",
        _rate(status.per_hour) if status.per_hour else "",
        "" if left is None else duration(left),
    ]


def as_value(value: float | None) -> str:
    return "" if value is None else f"{value:.6g}"


def _rate(per_hour: float) -> str:
    return f"{per_hour:,.0f}" if per_hour >= 10 else f"{per_hour:.2g}"
