"""The report's tables as rows of text, shared by the terminal, Markdown and HTML."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from eft.analysis.intervals import Estimate
from eft.analysis.report_data import Allocation, Leaderboard, Report, RunOnTask
from eft.edits import EDITS

_NONE = "–"


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]


def main_tables(report: Report) -> list[Table]:
    """The tables that the terminal shows too."""
    tables = [_per_task(report), _overall(report)]
    if report.leaderboard and report.allocation:
        tables += [_leaderboard(report.leaderboard), _both_pools(report.leaderboard), _allocation(report.allocation)]
    tables.append(_operators(report))
    return [table for table in tables if table.rows]


def all_tables(report: Report) -> list[Table]:
    further = [_edits(report), _terms(report), _published(report)]
    return main_tables(report) + [table for table in further if table.rows]


def number(value: float | None, spec: str = ".6g") -> str:
    return _NONE if value is None else format(value, spec)


def _interval(estimate: Estimate | None, spec: str) -> str:
    if estimate is None:
        return _NONE
    if estimate.low is None:
        return number(estimate.value, spec)
    return f"{estimate.value:{spec}} [{estimate.low:{spec}}, {estimate.high:{spec}}]"


def _best(run: RunOnTask) -> str:
    text = number(run.value)
    if run.high is not None:
        text += f" ± {round(run.high - run.value, 12):.2g}"
    return f"{text} (trained on)" if run.seen_in_training else text


def _per_task(report: Report) -> Table:
    columns = ["task", "start", *(run.label for run in report.runs)]
    if report.episodes:
        title = f"Held-out return after {report.episodes} training episodes"
    else:
        title = f"Best value in {report.attempts} attempts"
        columns += ["human", "record"]
    rows = []
    for name, task in report.tasks.items():
        heading = f"{name} {'↑' if task.maximize else '↓'}"
        if task.third_party:
            heading += " (third party)"
        references = [] if report.episodes else [number(task.best_human), number(task.best_known)]
        rows.append([heading, number(task.initial), *map(_best, task.runs.values()), *references])
    return Table(f"{title}: mean over seeds ± 95% interval", columns, rows)


def _overall(report: Report) -> Table:
    comparisons = report.comparisons
    rows = [
        ["mean gain", *(_interval(each.mean_gain, "+.1%") for each in comparisons)],
        ["median gain", *(_interval(each.median_gain, "+.1%") for each in comparisons)],
        ["normalised gain (IQM)", *(_interval(each.normalised_gain, "+.1%") for each in comparisons)],
        ["P(improvement)", *(_interval(each.probability_of_improvement, ".2f") for each in comparisons)],
    ]
    names = [f"{each.other} (unequal terms)" if each.p_value is None else each.other for each in comparisons]
    return Table(
        f"Against {report.runs[0].label}, with 95% intervals", ["measure", *names], rows if comparisons else []
    )


def _leaderboard(leaderboard: Leaderboard) -> Table:
    agents = leaderboard.rows
    rows = [["rank score", *(f"{agent.rank_score:.3f}" for agent in agents)]]
    rows += [[task, *(number(agent.means[task], ".5g") for agent in agents)] for task in leaderboard.tasks]
    title = f"Leaderboard on {len(leaderboard.tasks)} of the environments"
    return Table(title, ["", *(agent.agent for agent in agents)], rows)


def _both_pools(leaderboard: Leaderboard) -> Table:
    secret = {row.agent: row.means for row in leaderboard.rows}
    rows = [
        [task, agent, number(secret[agent][task], ".5g"), number(mean, ".5g")]
        for agent, means in leaderboard.on_the_papers_episodes.items()
        for task, mean in means.items()
    ]
    title = "Coding agents are ranked on secret episodes, since the paper's are public"
    return Table(title, ["task", "run", "secret episodes", "the paper's episodes"], rows)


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
    return Table("As a mutation operator", columns, rows)


def _edits(report: Report) -> Table:
    rows = [
        [name, label, *(f"{each['count']} ({each['imp']})" for each in run.edits.values())]
        for name, task in report.tasks.items()
        for label, run in task.runs.items()
        if any(each["count"] for each in run.edits.values())
    ]
    return Table("Kinds of edit, and in brackets how many improved", ["task", "run", *EDITS], rows)


def _terms(report: Report) -> Table:
    def shown(value: object) -> str:
        return _NONE if value is None else value if isinstance(value, str) else json.dumps(value)

    names = dict.fromkeys(name for run in report.runs for name in run.terms)
    rows = [[name, *(shown(run.terms.get(name)) for run in report.runs)] for name in names]
    if any(run.answered_by for run in report.runs):
        rows.append(["the model that answered", *(shown(run.answered_by) for run in report.runs)])
    return Table("The terms of each run", ["term", *(run.label for run in report.runs)], rows)


def _published(report: Report) -> Table:
    tasks = {name: task.published for name, task in report.tasks.items() if task.published}
    models = list(dict.fromkeys(model for figures in tasks.values() for model in figures))
    rows = [[name, *(number(figures.get(model)) for model in models)] for name, figures in tasks.items()]
    return Table("The paper's figures, for the tasks that had its start and its budget", ["task", *models], rows)
