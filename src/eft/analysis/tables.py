"""The report's tables as rows of text, shared by the terminal, Markdown and HTML."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from eft.analysis.intervals import Estimate
from eft.analysis.report_data import (
    Adoption,
    Adoptions,
    Allocation,
    Leaderboard,
    Report,
    RunOnTask,
    RunSummary,
    TaskRow,
)
from eft.edits import EDITS
from eft.search.terms import Terms
from eft.terminal import say, show_table

_NONE = "–"
_TASKS_SIDE_BY_SIDE = 4  # on the leaderboard
_MOST_NAMES = 20  # of libraries, or of routines
_ELEMENTARY = ("numpy", "math", "jax.numpy")  # their own functions, such as numpy.zeros, are no strategy


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""
    highlighted: Collection[str] = ()  # the first cells of the rows that stand out


def result_tables(report: Report) -> list[Table]:
    """What the runs found."""
    tables = [_per_task(report), _overall(report)]
    if report.leaderboard:
        tables += [*_leaderboard(report.leaderboard, [run.label for run in report.runs]), _returns(report)]
    return _filled(tables)


def attempt_tables(report: Report) -> list[Table]:
    """How their attempts went. The terminal shows these and the results."""
    return _filled([_allocation(report.allocation or {}), _operators(report), _invalid(report)])


def adoption_tables(report: Report) -> list[Table]:
    routines = {name: runs for name, runs in report.routines.items() if name.rpartition(".")[0] not in _ELEMENTARY}
    return _filled(
        [
            _adoptions(report, "libraries", "library", report.libraries),
            _adoptions(report, "routines", "routine", routines),
        ]
    )


def reference_tables(report: Report) -> list[Table]:
    return _filled([_edits(report), _terms(report), _published(report)])


def show_tables(tables: Sequence[Table]) -> None:
    for table in tables:
        say(f"\n{table.title}")
        show_table(table.columns, table.rows)


def terms_table(terms: Mapping[str, Terms]) -> Table:
    """`terms` has each run's, by its label."""

    def shown(value: object) -> str:
        return _NONE if value is None else value if isinstance(value, str) else json.dumps(value)

    names = dict.fromkeys(name for of_run in terms.values() for name in of_run)
    rows = [[name, *(shown(of_run.get(name)) for of_run in terms.values())] for name in names]
    return Table("The terms of each run", ["term", *terms], rows)


def number(value: float | None, spec: str = ".6g") -> str:
    return _NONE if value is None else format(value, spec)


def interval(estimate: Estimate | None, spec: str) -> str:
    """An interval of no width would read as certainty, so it is not written as one."""
    if estimate is None:
        return _NONE
    if estimate.low is None:
        return number(estimate.value, spec)
    if estimate.low == estimate.high:
        return f"{estimate.value:{spec}} (no spread seen)"
    return f"{estimate.value:{spec}} [{estimate.low:{spec}}, {estimate.high:{spec}}]"


def span(counts: Collection[int]) -> str:
    """Such as "3", or "3–5" where the counts differ."""
    return str(min(counts)) if min(counts) == max(counts) else f"{min(counts)}–{max(counts)}"


def counted(counts: Collection[int], thing: str) -> str:
    return f"{span(counts)} {thing}{'' if max(counts) == 1 else 's'}"


def extent(report: Report, run: RunSummary) -> str:
    """How many seeds and trainings a run's figures rest on."""
    seeds = counted([task.runs[run.label].sample().seeds_per_training for task in report.tasks.values()], "seed")
    text = f"{run.trainings} trainings × {seeds}" if run.trainings > 1 else seeds
    return text if run.finished else f"{text}, unfinished"


def heading(name: str, task: TaskRow) -> str:
    return f"{name}\N{NO-BREAK SPACE}{'↑' if task.maximize else '↓'}"


def _filled(tables: Sequence[Table]) -> list[Table]:
    return [table for table in tables if table.rows]


def _best(run: RunOnTask) -> str:
    text = number(run.value)
    failed = run.policies.failed if run.policies else 0
    if failed == len(run.values):
        text = "failed"
    elif len(run.values) > 1 and len(set(run.values)) == 1:
        text += f" (all {len(run.values)} alike)"
    elif run.high is not None:
        text += f" ± {run.high - run.value:.2g}"
    if 0 < failed < len(run.values):
        text += f" ({failed} failed)"
    return f"{text} (trained on)" if run.seen_in_training else text


def _per_task(report: Report) -> Table:
    runs = [f"{run.label} ({extent(report, run)})" for run in report.runs]
    if report.episodes:
        title = f"Held-out return after {report.episodes} training episodes"
        columns = ["task", "random policy", "starter policy", *runs]
    else:
        title = f"Best value in {report.attempts} attempts"
        columns = ["task", "start", *runs, "human", "record"]
    rows = []
    for name, task in report.tasks.items():
        cells = [number(task.initial), *map(_best, task.runs.values())]
        if report.episodes:
            cells.insert(0, number(task.random))
        else:
            cells += [number(task.best_human), number(task.best_known)]
        rows.append([heading(name, task) + (" (third party)" if task.third_party else ""), *cells])
    return Table(f"{title}: mean over seeds ± 95% interval", columns, rows)


def _overall(report: Report) -> Table:
    comparisons = report.comparisons
    rows = [
        ["mean gain", *(interval(each.mean_gain, "+.1%") for each in comparisons)],
        ["median gain", *(interval(each.median_gain, "+.1%") for each in comparisons)],
        ["normalised gain (IQM)", *(interval(each.normalised_gain, "+.1%") for each in comparisons)],
        ["P(improvement)", *(interval(each.probability_of_improvement, ".2f") for each in comparisons)],
    ]
    base, *others = report.runs
    names = []
    for run, comparison in zip(others, comparisons, strict=True):
        obstacle = "unequal terms" if base.finished and run.finished else "unfinished"
        names.append(f"{run.label} ({obstacle})" if comparison.p_value is None else run.label)
    return Table(f"Against {base.label}, with 95% intervals", ["measure", *names], rows if comparisons else [])


def _leaderboard(leaderboard: Leaderboard, own: Sequence[str]) -> list[Table]:
    """An agent has a row. Environments that do not fit beside each other go on in further tables."""
    tables = []
    for first in range(0, len(leaderboard.tasks), _TASKS_SIDE_BY_SIDE):
        tasks = leaderboard.tasks[first : first + _TASKS_SIDE_BY_SIDE]
        rows = [
            [row.agent, f"{row.rank_score:.3f}", *(_or_failed(row.means[task]) for task in tasks)]
            for row in leaderboard.rows
        ]
        title = f"Leaderboard on {len(leaderboard.tasks)} of the environments, by held-out return"
        tables.append(
            Table("Leaderboard, continued" if first else title, ["agent", "rank score", *tasks], rows, "", own)
        )
    return tables


def _or_failed(mean: float | None) -> str:
    return "failed" if mean is None else number(mean, ".5g")


def _returns(report: Report) -> Table:
    found = [
        (name, label, run.policies)
        for name, task in report.tasks.items()
        for label, run in task.runs.items()
        if run.policies
    ]
    columns = ["task", "run", "training", "validation", "held-out"]
    note = "A policy is written on training episodes, chosen on validation episodes, and scored on held-out ones."
    if any(returns.secret is not None for _, _, returns in found):
        columns[-1:] = ["held-out, the paper's episodes", "held-out, secret episodes"]
        note += " Coding agents are ranked on secret episodes, since the paper's are public."
    rows = [
        [name, label, *(number(mean, ".5g") for mean in (each.training, each.validation, each.held_out, each.secret))]
        for name, label, each in found
    ]
    return Table("The chosen policies' mean returns", columns, [row[: len(columns)] for row in rows], note)


def _allocation(allocation: Mapping[str, Allocation]) -> Table:
    rows = [
        [
            label,
            *(f"{value:.3g}" for value in (run.spent, run.lost_to_failures, run.submissions)),
            " / ".join(f"{size:g}" for size in run.episodes_per_submission),
        ]
        for label, run in allocation.items()
        if run.submissions
    ]
    columns = ["run", "episodes", "on failures", "submissions", "episodes each: least / median / most"]
    return Table("The budget, per search", columns, rows)


def _operators(report: Report) -> Table:
    rows = [
        [
            run.label,
            *(number(share, ".0%") for share in (*run.shares.values(), run.imp_among_valid)),
            number(run.tokens_per_improvement, ",.0f"),
        ]
        for run in report.runs
        if run.shares
    ]
    columns = ["run", "Imp", "NC", "Reg", "invalid", "Imp among valid", "tokens per Imp"]
    title = "As a mutation operator" + (", by training return" if report.episodes else "")
    return Table(
        title, columns, rows, "A child is Imp if it beats its parent, NC if it equals it, and Reg if it is worse."
    )


def _invalid(report: Report) -> Table:
    def share(run: RunOnTask) -> str:
        if not run.failures:
            return "none" if run.attempts else _NONE
        return f"{sum(run.failures.values()) / run.attempts:.0%}, most often {next(iter(run.failures))}"

    tasks = {name: task for name, task in report.tasks.items() if any(run.failures for run in task.runs.values())}
    note = "" if len(tasks) == len(report.tasks) else "The other tasks had none."
    rows = [[name, *map(share, task.runs.values())] for name, task in tasks.items()]
    return Table("Invalid attempts, by task", ["task", *_labels(report)], rows, note)


def _adoptions(report: Report, plural: str, singular: str, adoptions: Adoptions) -> Table:
    def cell(adoption: Adoption | None) -> str:
        if adoption is None:
            return _NONE
        return f"{adoption.imp} of {adoption.count}, on {counted([len(adoption.tasks)], 'task')}"

    labels = _labels(report)
    rows = [[name, *(cell(runs.get(label)) for label in labels)] for name, runs in adoptions.items()]
    note = f"Of the children that have the {singular} while their parent does not, how many were Imp."
    if len(rows) > _MOST_NAMES:
        note += f" These are the commonest {_MOST_NAMES} of {len(rows)}; report.json has all."
    return Table(f"The {plural} that each model brought in", [singular, *labels], rows[:_MOST_NAMES], note)


def _edits(report: Report) -> Table:
    rows = [
        [name, label, *(f"{each['count']} ({each['imp']})" for each in run.edits.values())]
        for name, task in report.tasks.items()
        for label, run in task.runs.items()
        if any(each["count"] for each in run.edits.values())
    ]
    title = "Kinds of edit, and in brackets how many improved"
    if not report.episodes:
        return Table(title, ["task", "run", *EDITS], rows)
    note = "Imp goes by the training return, which is all that the agent sees, so it can count others."
    return Table(f"{title} the validation return", ["task", "run", *EDITS], rows, note)


def _terms(report: Report) -> Table:
    answered = {run.label: {"the model that answered": run.answered_by} for run in report.runs if run.answered_by}
    return terms_table({run.label: run.terms | answered.get(run.label, {}) for run in report.runs})


def _published(report: Report) -> Table:
    tasks = {name: task.published for name, task in report.tasks.items() if task.published}
    models = list(dict.fromkeys(model for figures in tasks.values() for model in figures))
    rows = [[name, *(number(figures.get(model)) for model in models)] for name, figures in tasks.items()]
    return Table("The paper's figures, for the tasks that had its start and its budget", ["task", *models], rows)


def _labels(report: Report) -> list[str]:
    return [run.label for run in report.runs]
