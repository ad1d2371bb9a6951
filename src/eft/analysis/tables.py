"""The report's tables as rows of text, shared by the terminal, Markdown and HTML."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from eft.edits import EDITS

_NONE = "–"


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]


def main_tables(report: Mapping[str, Any]) -> list[Table]:
    policies = [_leaderboard(report), _allocation(report)] if "leaderboard" in report else []
    return [table for table in (_per_task(report), _overall(report), *policies, _operators(report)) if table.rows]


def edits_table(report: Mapping[str, Any]) -> Table:
    rows = [
        [name, label, *(f"{each['count']} ({each['imp']})" for each in run["edits"].values())]
        for name, task in report["tasks"].items()
        for label, run in task["runs"].items()
        if any(each["count"] for each in run["edits"].values())
    ]
    return Table("Kinds of edit, and in brackets how many improved", ["task", "run", *EDITS], rows)


def published_table(report: Mapping[str, Any]) -> Table:
    tasks = {name: task["published"] for name, task in report["tasks"].items() if task["published"]}
    models = list(dict.fromkeys(model for figures in tasks.values() for model in figures))
    rows = [[name, *(number(figures.get(model)) for model in models)] for name, figures in tasks.items()]
    return Table("The paper's figures, from its own starting programs and 100 attempts", ["task", *models], rows)


def number(value: float | None, spec: str = ".6g") -> str:
    return _NONE if value is None else format(value, spec)


def _interval(estimate: Mapping[str, Any] | None, spec: str) -> str:
    if estimate is None or estimate["low"] is None:
        return number(estimate["value"] if estimate else None, spec)
    return f"{estimate['value']:{spec}} [{estimate['low']:{spec}}, {estimate['high']:{spec}}]"


def _best(run: Mapping[str, Any]) -> str:
    margin = "" if run["high"] is None else f" ± {round(run['high'] - run['value'], 12):.2g}"
    return number(run["value"]) + margin + (" (trained on)" if run["seen_in_training"] else "")


def _per_task(report: Mapping[str, Any]) -> Table:
    if "episodes" in report:
        title, references = f"Held-out return after {report['episodes']} training episodes", {}
    else:
        title, references = (
            f"Best value in {report['attempts']} attempts",
            {"human": "best_human", "record": "best_known"},
        )
    rows = [
        [
            f"{name} {'↑' if task['maximize'] else '↓'}" + " (third party)" * task["third_party"],
            number(task["initial"]),
            *map(_best, task["runs"].values()),
            *(number(task[key]) for key in references.values()),
        ]
        for name, task in report["tasks"].items()
    ]
    columns = ["task", "start", *(run["label"] for run in report["runs"]), *references]
    return Table(f"{title}: mean over seeds ± 95% interval", columns, rows)


def _leaderboard(report: Mapping[str, Any]) -> Table:
    tasks, agents = report["leaderboard"]["tasks"], report["leaderboard"]["rows"]
    rows = [["rank score", *(f"{agent['rank_score']:.3f}" for agent in agents)]]
    rows += [[task, *(number(agent["means"][task], ".5g") for agent in agents)] for task in tasks]
    return Table(f"Leaderboard on {len(tasks)} of the environments", ["", *(agent["agent"] for agent in agents)], rows)


def _allocation(report: Mapping[str, Any]) -> Table:
    rows = [
        [
            label,
            *(f"{run[key]:.3g}" for key in ("spent", "lost_to_failures", "submissions")),
            "{:g} / {:g} / {:g}".format(*run["episodes_per_submission"]),
        ]
        for label, run in report["allocation"].items()
        if run["submissions"]
    ]
    columns = ["run", "episodes", "on failures", "submissions", "episodes each: least / median / most"]
    return Table("The budget, per search", columns, rows)


def _overall(report: Mapping[str, Any]) -> Table:
    measures = {
        "mean_gain": ("mean gain", "+.1%"),
        "median_gain": ("median gain", "+.1%"),
        "normalised_gain": ("normalised gain (IQM)", "+.1%"),
        "probability_of_improvement": ("P(improvement)", ".2f"),
    }
    comparisons = report["comparisons"]
    rows = [[title, *(_interval(each[key], spec) for each in comparisons)] for key, (title, spec) in measures.items()]
    title = f"Against {report['runs'][0]['label']}, with 95% intervals"
    return Table(title, ["measure", *(each["other"] for each in comparisons)], rows if comparisons else [])


def _operators(report: Mapping[str, Any]) -> Table:
    rows = [
        [
            run["label"],
            *(number(share, ".0%") for share in (*run["shares"].values(), run["imp_among_valid"])),
            number(run["tokens_per_improvement"], ",.0f"),
        ]
        for run in report["runs"]
        if "shares" in run
    ]
    columns = ["run", "Imp", "NC", "Reg", "invalid", "Imp among valid", "tokens per Imp"]
    return Table("As a mutation operator", columns, rows)
