"""What must hold before runs are compared: the same tasks, budgets and terms, and no luck taken for skill."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from statistics import fmean, median, stdev
from typing import Any

from eft.analysis.evaluations import ReportedRun, StoredSearch
from eft.errors import UserError
from eft.identity import is_under
from eft.search.terms import Terms
from eft.tasks.suites import built_in


@dataclass(frozen=True)
class Difference:
    """A term that two runs do not share."""

    term: str
    base: Any
    other: Any
    intended: bool  # the user says that it is the thing being compared

    def __str__(self) -> str:
        base, other = (value if isinstance(value, str) else json.dumps(value) for value in (self.base, self.other))
        return f"{self.term}: {base} and {other}"


def common_tasks(runs: Sequence[ReportedRun], compared: Sequence[str]) -> list[str]:
    """The tasks that all runs have. Runs with other budgets, or other versions of a task, are refused."""
    base, *others = runs
    tasks = [task for task in base.tasks if all(run.has(task) for run in runs)]
    if not tasks:
        raise UserError("the runs have no task in common")
    if all(run.finished for run in runs):  # some terms are known only at the end
        check_compared(compared, [run.terms for run in runs])
    for run in others:
        require_same_budget_and_tasks(base, run, compared, tasks)
    return tasks


def check_compared(compared: Sequence[str], terms: Sequence[Terms]) -> None:
    """Refuse a name in `compare=` that is a term of none of the runs."""
    if unknown := [name for name in compared if not any(is_under(term, [name]) for each in terms for term in each)]:
        raise UserError(f"compare= names {unknown[0]}, which is not one of the terms: {', '.join(terms[0])}")


def require_same_budget_and_tasks(
    base: ReportedRun, other: ReportedRun, compared: Sequence[str], tasks: Sequence[str] | None = None
) -> None:
    """`tasks` are those whose versions must agree; by default, all that both have."""
    pair = f"{base.label} and {other.label}"
    if (other.stage == "policy") != (base.stage == "policy"):
        raise UserError(f"{pair} come from `eft {base.stage}` and `eft {other.stage}`, whose budgets differ in kind")
    for key in ["budget"] if base.stage == "policy" else ["iterations", "max_new_tokens"]:
        if other.config[key] != base.config[key] and key not in compared:
            raise UserError(f"{pair} had unequal budgets: {key}={base.config[key]} and {other.config[key]}")
    for task in tasks or sorted(base.tasks.keys() & other.tasks.keys()):
        described = [base.tasks[task], other.tasks[task]]
        versions = {each.version for each in described}
        if base.in_format_1 or other.in_format_1:
            versions = {each.version_in_format_1 or each.version for each in described}
        if len(versions) > 1 and [each.start for each in described].count("paper") == 1:
            raise UserError(
                f"{pair} ran different versions of {task}, since only one had the paper's start; "
                "evaluate both with the same start="
            )
        if len(versions) > 1:
            raise UserError(f"{pair} ran different versions of {task}; evaluate both on the same one")


def differences(base: ReportedRun, other: ReportedRun, compared: Sequence[str]) -> list[Difference]:
    context_was_felt = any(search.refused or search.out_of_context for run in (base, other) for search in run.results)
    return differing_terms(base.terms, other.terms, compared, context_was_felt)


def differing_terms(base: Terms, other: Terms, compared: Sequence[str], context_was_felt: bool) -> list[Difference]:
    """A term that only one of them has, as a script has no temperature, is no difference."""
    terms = [term for term in base if term in other and base[term] != other[term]]
    if "context" in terms and not context_was_felt:
        terms.remove("context")
    return [Difference(term, base[term], other[term], is_under(term, compared)) for term in terms]


def unequal_terms_verdict(base: str, other: str, differing: Sequence[Difference]) -> str:
    named = "; ".join(map(str, differing))
    terms = ",".join(difference.term for difference in differing)
    return (
        f"No verdict: {base} and {other} ran on unequal terms ({named}). Evaluate both on the same terms, or if "
        f"this difference is the thing being compared, say 'compare=[{terms}]'."
    )


def with_settled_values(runs: Sequence[ReportedRun], tasks: Sequence[str]) -> tuple[list[ReportedRun], list[str]]:
    """The runs with a best value for each search that can be compared with the others', and warnings about them.

    Searches that did not beat a noisy start all ended with one program, so they all get one value. A policy that
    failed has no score, and leaving it out would flatter its run, so it gets the task's worst.
    """
    warnings = []
    for run in runs:
        failed = {task: [run.name_of(each) for each in run.searches(task) if each.best is None] for task in tasks}
        if places := [f"{task} ({'; '.join(names)})" for task, names in failed.items() if names]:
            warnings.append(f"{run.label} has no score on {', '.join(places)}; it counts as the worst there.")

    def settle(search: StoredSearch) -> StoredSearch:
        rivals = [each for rival in runs for each in rival.searches(search.task)]
        if search.best is None:
            values = [value for each in rivals for value in (each.best, each.initial, each.random)]
            return replace(search, best=min(value for value in values if value is not None))
        return replace(search, best=rivals[0].initial) if search.best == search.initial else search

    settled = [replace(run, results=[settle(each) for each in run.results if each.task in tasks]) for run in runs]
    return settled, warnings


def tie_margin(runs: Sequence[ReportedRun], task: str) -> tuple[float, str | None]:
    """How far apart two runs' values may lie for a reason that all their seeds share, and a warning that names it.

    A verdict counts such values as a tie, since more seeds would not average the reason out.
    """
    searches = [search for run in runs for search in run.searches(task)]
    if len(runs) < 2:
        return 0.0, None
    family = built_in().get(task)
    if family and family.timed and any(run.in_format_1 for run in runs):
        return math.inf, f"{task} is timed, and eft 0.1 reported its luckiest measurement, so it counts as a tie."
    if len({search.secret_returns is None for search in searches if search.held_out_returns}) > 1:
        returns = [search.held_out_returns for search in searches if search.held_out_returns]
        return 2 * fmean(stdev(each) / len(each) ** 0.5 for each in returns), None  # they played other episodes
    starts = [[value for search in run.searches(task) for value in search.start_values or ()] for run in runs]
    apart = [(a, b) for a, b in combinations(filter(None, starts), 2) if min(a) > max(b) or min(b) > max(a)]
    if not apart:
        return 0.0, None
    drift = max(abs(median(a) - median(b)) / max(abs(median(a)), abs(median(b))) for a, b in apart)
    warning = (
        f"On {task} the starting program itself measured {drift:.1%} apart in two runs, as on another or a busier "
        "machine, so a difference that small counts as a tie."
    )
    return drift * max(abs(search.best or 0.0) for search in searches), warning
