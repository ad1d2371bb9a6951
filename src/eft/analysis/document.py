"""Writes the report: one self-contained page, Markdown, JSON and figures."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from eft.analysis import figures
from eft.analysis.evaluations import Evaluated
from eft.analysis.tables import edits_table, main_tables, number, published_table
from eft.pages import render
from eft.runs import write_json, write_text


def findings(report: Mapping[str, Any]) -> list[str]:
    comparisons = report["comparisons"]
    lines = [*report["warnings"], *(each["verdict"] for each in comparisons), *report["notes"]]
    if comparisons and (names := comparisons[0]["without_relative_gain"]):
        lines.append(f"Left out of the mean and median gain, since the base can score 0: {', '.join(names)}.")
    return lines


def write_report(
    folder: Path, report: Mapping[str, Any], runs: Sequence[Evaluated], scaling: Mapping[str, int]
) -> None:
    drawn = {"curves": ("Best so far, with 95% bands", figures.curves(runs, report["tasks"]))}
    if all(run.stage == "ttrl" for run in runs):
        drawn["rewards"] = ("Mean reward of a step's rollouts, with 95% bands", figures.rewards(runs, report["tasks"]))
    if "leaderboard" in report:
        drawn["timeline"] = ("Submissions, by kind of edit", figures.timeline(runs, report["tasks"]))
    if report["comparisons"] and report["comparisons"][0]["gains"]:
        drawn["gains"] = ("Gain per task, with 95% intervals", figures.gains(report["comparisons"]))
    if scaling:
        drawn["scaling"] = (
            "Scaling with training tasks, with 95% intervals",
            figures.scaling(report["tasks"], scaling),
        )
    (folder / "figures").mkdir()
    values = {
        "report": report,
        "findings": findings(report),
        "tables": [
            table for table in (*main_tables(report), edits_table(report), published_table(report)) if table.rows
        ],
        "figures": {
            name: {"title": title, "url": figures.save(figure, folder / "figures" / name)}
            for name, (title, figure) in drawn.items()
        },
        "best": [_best_programs(name, task["maximize"], runs) for name, task in report["tasks"].items()],
    }
    write_json(folder / "report.json", report)
    write_text(folder / "report.md", render(Path(__file__).with_name("report.md.jinja"), **values))
    write_text(folder / "index.html", render(Path(__file__).with_name("report.html.jinja"), **values))


def _best_programs(task: str, maximize: bool, runs: Sequence[Evaluated]) -> dict[str, Any]:
    searches = {run.label: run.best_search(task) for run in runs}
    finder = (max if maximize else min)(searches, key=lambda label: searches[label]["best"])
    drawing = searches[finder].get("drawing")
    return {
        "name": task,
        "finder": finder,
        "picture": drawing and figures.embed(figures.solution(drawing)),
        "runs": [
            {"label": run.label, "best": number(search["best"]), "seed": search["seed"], "lineage": run.lineage(task)}
            for run, search in zip(runs, searches.values(), strict=True)
        ],
    }
