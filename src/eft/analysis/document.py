"""Writes the report: one self-contained page, Markdown, JSON and figures."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from matplotlib.figure import Figure

from eft.analysis import figures
from eft.analysis.evaluations import FinishedRun, LineageStep
from eft.analysis.report_data import Report
from eft.analysis.tables import all_tables, number
from eft.pages import render
from eft.runs import write_json, write_text

_FIGURES = ("curves", "rewards", "timeline", "gains", "scaling")
FIGURE_FILES = [f"figures/{name}.{suffix}" for name in _FIGURES for suffix in ("pdf", "svg")]


@dataclass(frozen=True)
class _BestOfRun:
    label: str
    best: str
    seed: int
    lineage: list[LineageStep]


@dataclass(frozen=True)
class _BestOfTask:
    name: str
    finder: str  # the label of the run that found the best of all
    picture: str | None
    runs: list[_BestOfRun]


def findings(report: Report) -> list[str]:
    lines = [*report.warnings, *(each.verdict for each in report.comparisons), *report.notes]
    if report.comparisons and (names := report.comparisons[0].without_relative_gain):
        lines.append(f"Left out of the mean and median gain, since the base can score 0: {', '.join(names)}.")
    return lines


def write_report(folder: Path, report: Report, runs: Sequence[FinishedRun]) -> None:
    (folder / "figures").mkdir()
    values = {
        "report": report,
        "findings": findings(report),
        "tables": all_tables(report),
        "figures": {
            name: {"title": title, "url": figures.save(figure, folder / "figures" / name)}
            for name, title, figure in _draw(report, runs)
        },
        "best": [_best_programs(name, task.maximize, runs) for name, task in report.tasks.items()],
    }
    write_json(folder / "report.json", asdict(report))
    write_text(folder / "report.md", render(Path(__file__).with_name("report.md.jinja"), **values))
    write_text(folder / "index.html", render(Path(__file__).with_name("report.html.jinja"), **values))


def _draw(report: Report, runs: Sequence[FinishedRun]) -> Iterator[tuple[str, str, Figure]]:
    """The name, the title and the figure, for each figure that these runs have."""
    tasks = report.tasks
    yield "curves", "Best so far, with 95% bands", figures.curves(runs, tasks)
    if all(run.stage == "ttrl" for run in runs):
        yield "rewards", "Mean reward of a step's rollouts, with 95% bands", figures.rewards(runs, tasks)
    if report.leaderboard:
        yield "timeline", "Submissions, by kind of edit", figures.timeline(runs, tasks)
    if report.comparisons and report.comparisons[0].gains:
        yield "gains", "Gain per task, with 95% intervals", figures.gains(report.comparisons)
    if report.scaling:
        yield "scaling", "Scaling with training tasks, with 95% intervals", figures.scaling(tasks, report.scaling)


def _best_programs(task: str, maximize: bool, runs: Sequence[FinishedRun]) -> _BestOfTask:
    best_of = max if maximize else min
    finder = best_of(runs, key=lambda run: best_of(run.values(task)))
    drawing = finder.best_search(task).drawing
    of_runs = []
    for run in runs:
        search = run.best_search(task)
        of_runs.append(_BestOfRun(run.label, number(search.best), search.seed, run.lineage(task)))
    return _BestOfTask(task, finder.label, figures.embed(figures.solution(drawing)) if drawing else None, of_runs)
