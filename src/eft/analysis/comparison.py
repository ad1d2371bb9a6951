"""Works out the report's numbers. The first run is the base that the others are measured against."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from eft.analysis.attempts import AttemptSummary, Journals, read_journals
from eft.analysis.evaluations import ReportedRun
from eft.analysis.fairness import common_tasks, differences, tie_margin, with_settled_values
from eft.analysis.leaderboard import allocation, leaderboard, policy_returns
from eft.analysis.pooling import model_key
from eft.analysis.report_data import Adoption, Adoptions, Report, RunOnTask, RunSummary, TaskRow
from eft.analysis.samples import Sample
from eft.analysis.tables import span
from eft.analysis.verdict import overall
from eft.edits import EDITS
from eft.search.results import AttemptCounts


def compare(
    runs: Sequence[ReportedRun], compared: Sequence[str], scaling: dict[str, int]
) -> tuple[Report, list[ReportedRun], Journals]:
    """The report, the runs with the values that it shows, and their attempts.

    `compared` names the terms that may differ.
    """
    tasks = common_tasks(runs, compared)
    notes = _notes(runs, tasks)
    runs, warnings = with_settled_values(runs, tasks)
    journals = read_journals(search for run in runs for search in run.results)
    base, *others = runs
    rows = {}
    for task in tasks:
        margin, warning = tie_margin(runs, task)
        rows[task] = _task_row(task, runs, journals, margin)
        if warning:
            warnings.append(warning)
    comparisons = []
    for run in others:
        unfinished = [each.label for each in (base, run) if not each.finished]
        differing = differences(base, run, compared)
        comparisons.append(overall(rows, base.label, run.label, len(others), differing, unfinished))
    report = Report(
        runs=[_summary(run) for run in runs],
        tasks=rows,
        comparisons=comparisons,
        warnings=warnings + _warnings(runs, tasks),
        notes=notes,
        scaling=scaling,
        libraries=_adoptions(runs, journals, lambda attempt: attempt.libraries),
        routines=_adoptions(runs, journals, lambda attempt: attempt.routines),
    )
    if base.stage != "policy":
        return replace(report, attempts=base.config["iterations"]), runs, journals
    spending = {run.label: allocation(run) for run in runs}
    report = replace(report, episodes=base.config["budget"], leaderboard=leaderboard(runs, tasks), allocation=spending)
    return report, runs, journals


@cache
def _published() -> Any:
    return yaml.safe_load(Path(__file__).with_name("published.yaml").read_bytes())


def _papers_figures(task: str, runs: Sequence[ReportedRun]) -> dict[str, float]:
    """The paper's best value for each of its models. Empty unless every run had the paper's start and budget."""
    published = _published()
    for run in runs:
        same_budget = all(run.config.get(key) == value for key, value in published["budget"].items())
        if run.stage == "ttrl" or not (run.finished and same_budget) or run.tasks[task].start != "paper":
            return {}
    return dict(zip(published["models"], published["tasks"].get(task, []), strict=False))


def _warnings(runs: Sequence[ReportedRun], tasks: Sequence[str]) -> list[str]:
    warnings = []
    for run in runs:
        if not run.finished:
            done = [search.attempts for search in run.results]
            warnings.append(
                f"{run.label} is unfinished: the searches shown have made {span(done)} of their "
                f"{run.config['iterations']} attempts. Its values are the best so far, and noisy ones are not yet "
                "measured afresh."
            )
        if seen := sorted({*filter(run.saw, tasks), *run.held_out_included}):
            warnings.append(f"{run.label} was trained on {', '.join(seen)}, so its results there are not held out.")
        refused = {task: sum(search.refused for search in run.searches(task)) for task in tasks}
        if counts := [f"{count} on {task}" for task, count in refused.items() if count]:
            warnings.append(f"Prompts that {run.label} never got to answer count as invalid: {', '.join(counts)}.")
        if cut := sum(search.out_of_context for task in tasks for search in run.searches(task)):
            warnings.append(f"The context cut off {cut} replies of {run.label} early, and they count as invalid.")
    if foreign := [task for task in tasks if runs[0].tasks[task].third_party]:
        warnings.append(f"A third party's evaluator scored {', '.join(foreign)}; we did not verify those values.")
    return warnings


def _notes(runs: Sequence[ReportedRun], tasks: Sequence[str]) -> list[str]:
    notes = []
    if left_out := sorted({task for run in runs for task in run.tasks} - set(tasks)):
        notes.append(f"Left out, since not every run has them: {', '.join(left_out)}.")
    if unknown := [run.label for run in runs if run.config["endpoint"]["model"] and run.model.tasks is None]:
        notes.append(f"What {', '.join(unknown)} was trained on is not known, since it came from an endpoint.")
    for run in runs:
        if len(run.models) > 1:
            notes.append(
                f"{run.label} pools {len(run.models)} models as trainings of one recipe, so its intervals and its "
                "verdict include the noise of training."
            )
    base, *others = runs
    for run in others:
        learns = "ttrl" in (base.stage, run.stage)
        if (
            run.model.weights_hash
            and not learns
            and set(map(model_key, run.models)) == set(map(model_key, base.models))
        ):
            notes.append(f"{base.label} and {run.label} are the same model.")
    return notes


def _task_row(task: str, runs: Sequence[ReportedRun], journals: Journals, margin: float) -> TaskRow:
    described = runs[0].tasks[task]
    first = runs[0].searches(task)[0]
    return TaskRow(
        maximize=described.maximize,
        initial=first.initial,
        runs={run.label: _run_on_task(run, task, journals) for run in runs},
        best_known=described.best_known,
        best_human=described.best_human,
        domain=described.domain,
        version=described.version,
        third_party=described.third_party,
        published=_papers_figures(task, runs),
        tie_margin=None if margin == math.inf else margin,
        random=first.random,
    )


def _run_on_task(run: ReportedRun, task: str, journals: Journals) -> RunOnTask:
    searches = run.searches(task)
    sample = Sample.of(searches, run.values(task))
    mean = sample.mean()
    attempts = [attempt for search in searches for attempt in journals[search.folder]]
    edits = {
        edit: {key: sum(search.edits[edit][key] for search in searches) for key in ("count", "imp")} for edit in EDITS
    }
    return RunOnTask(
        values=run.values(task),
        value=mean.value,
        low=mean.low,
        high=mean.high,
        seen_in_training=run.saw(task),
        edits=edits,
        seeds=list(sample.seeds),
        trainings=list(sample.trainings),
        attempts=len(attempts),
        failures=dict(Counter(attempt.reason for attempt in attempts if attempt.reason).most_common()),
        policies=policy_returns(searches) if run.stage == "policy" else None,
    )


def _adoptions(
    runs: Sequence[ReportedRun], journals: Journals, brought_in: Callable[[AttemptSummary], Sequence[str]]
) -> Adoptions:
    found: dict[str, dict[str, list[tuple[str, bool]]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        for search in run.results:
            for attempt in journals[search.folder]:
                for name in brought_in(attempt):
                    found[name][run.label].append((search.task, attempt.outcome == "imp"))
    names = sorted(found, key=lambda name: (-sum(map(len, found[name].values())), name))
    return {
        name: {
            label: Adoption(len(times), sum(imp for _, imp in times), sorted({task for task, _ in times}))
            for label, times in found[name].items()
        }
        for name in names
    }


def _summary(run: ReportedRun) -> RunSummary:
    summary = RunSummary(
        label=run.label,
        model=", ".join(dict.fromkeys(model.name for model in run.models)),
        answered_by=run.model.answered_by,
        terms=run.terms,
        folders=list(map(str, run.folders)),
        finished=run.finished,
        trainings=len(run.models),
    )
    if run.results[0].outcomes is None:  # a coding agent, or a fixed policy
        return summary
    outcomes = sum((search.outcomes or AttemptCounts() for search in run.results), AttemptCounts())
    attempts = max(outcomes.total, 1)  # a policy's budget can go on the starter alone
    tokens = sum(search.completion_tokens for search in run.results)
    return replace(
        summary,
        shares={name: count / attempts for name, count in asdict(outcomes).items()},
        valid=outcomes.valid / attempts,
        imp_among_valid=outcomes.imp / outcomes.valid if outcomes.valid else None,
        tokens_per_improvement=tokens / outcomes.imp if outcomes.imp and tokens else None,
    )
