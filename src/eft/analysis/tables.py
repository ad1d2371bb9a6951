"""The report's tables as rows of text, shared by the terminal, Markdown and HTML."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

_NONE = "–"


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]


def main_tables(report: Mapping[str, Any]) -> list[Table]:
    return [table for table in (_per_task(report), _overall(report), _operators(report)) if table.rows]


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
    rows = [
        [
            f"{name} {'↑' if task['maximize'] else '↓'}" + " (third party)" * task["third_party"],
            number(task["initial"]),
            *map(_best, task["runs"].values()),
            number(task["best_human"]),
            number(task["best_known"]),
        ]
        for name, task in report["tasks"].items()
    ]
    columns = ["task", "start", *(run["label"] for run in report["runs"]), "human", "record"]
    return Table(f"Best value in {report['attempts']} attempts: mean over seeds ± 95% interval", columns, rows)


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
    ]
    columns = ["run", "Imp", "NC", "Reg", "invalid", "Imp among valid", "tokens per Imp"]
    return Table("As a mutation operator", columns, rows)
