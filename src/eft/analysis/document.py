"""Writes the report: one self-contained page, Markdown, JSON, figures and the best programs."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import yaml

from eft.analysis import figures, tables
from eft.analysis.attempts import Journals
from eft.analysis.charts import charts
from eft.analysis.details import RunDetails, all_details
from eft.analysis.evaluations import ReportedRun
from eft.analysis.family_tree import OUTCOMES
from eft.analysis.report_data import Report
from eft.machine import write_files
from eft.pages import render
from eft.runs import write_json, write_text


@dataclass(frozen=True)
class _Picture:
    """The best solution of a task."""

    finder: str  # the label of the run that found it
    stem: str  # of its files
    url: str


def findings(report: Report) -> list[str]:
    verdicts = [f"{each.verdict} {each.outlook}".strip() for each in report.comparisons]
    lines = [*report.warnings, *verdicts, *report.notes]
    if report.comparisons and (names := report.comparisons[0].without_relative_gain):
        lines.append(f"Left out of the mean and median gain, since the base can score 0: {', '.join(names)}.")
    return lines


def write_report(folder: Path, report: Report, runs: Sequence[ReportedRun], journals: Journals) -> None:
    drawn = charts(report, runs, journals)
    for name, chart in drawn.items():
        figures.save(figures.draw(chart), folder / "figures" / name)
    details = all_details(runs, {name: task.runs for name, task in report.tasks.items()}, journals)
    programs = [file for of_task in details.values() for of_run in of_task for file in of_run.program]
    write_files({file.path: file.content for file in programs}, folder)
    write_json(folder / "report.json", asdict(report))
    groups = {
        "results": tables.result_tables(report),
        "attempts": tables.attempt_tables(report),
        "adoptions": tables.adoption_tables(report),
        "reference": tables.reference_tables(report),
    }
    shared = {
        "title": "Evaluation report",
        "findings": findings(report),
        "figures": drawn,
        "glossary": _glossary(report),
    }
    every_table = [table for group in groups.values() for table in group]
    write_text(folder / "report.md", render(Path(__file__).with_name("report.md.jinja"), **shared, tables=every_table))
    page = render(
        Path(__file__).with_name("report.html.jinja"),
        **shared,
        report=report,
        extents={run.label: tables.extent(report, run) for run in report.runs},
        tables=groups,
        details=details,
        pictures=_pictures(folder, report, details),
        outcomes=OUTCOMES,
    )
    write_text(folder / "index.html", page)


def _glossary(report: Report) -> dict[str, str]:
    sections = yaml.safe_load(Path(__file__).with_name("glossary.yaml").read_bytes())
    meanings: dict[str, str] = sections["always"] | sections["policies" if report.episodes else "searches"]
    return meanings | sections["comparisons"] if report.comparisons else meanings


def _pictures(folder: Path, report: Report, details: Mapping[str, Sequence[RunDetails]]) -> dict[str, _Picture]:
    """Draw each task's best solution, where it suits a picture, and save it."""
    pictures = {}
    for name, task in report.tasks.items():
        values = [task.sign * (each.best.best or 0.0) for each in details[name]]
        finder = details[name][values.index(max(values))]
        if finder.best.drawing:
            stem = f"figures/solutions/{name}"
            figures.save(figures.solution(finder.best.drawing), folder / stem)
            url = "data:image/svg+xml;base64," + base64.b64encode((folder / f"{stem}.svg").read_bytes()).decode()
            pictures[name] = _Picture(finder.run.label, stem, url)
    return pictures
