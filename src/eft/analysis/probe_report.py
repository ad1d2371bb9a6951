"""Shows probes: as tables in the terminal, and as a page, Markdown and JSON."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from eft.analysis.charts import Forest
from eft.analysis.folder import replacing_report
from eft.analysis.pooling import Entry
from eft.analysis.probe_comparison import MainFigures, ProbeReport, ProbeSummary, compare_probes
from eft.analysis.probe_runs import load_probes
from eft.analysis.tables import Table, interval, show_tables, terms_table
from eft.pages import render
from eft.probe.outcomes import PROBE_FILE, ProbeFile
from eft.runs import Upcoming, write_json, write_text
from eft.terminal import say

_MAIN_COLUMNS = ("valid", "Imp", "gain", "root gain")
_GLOSSARY = {
    "valid": "The share of replies that gave a working child.",
    "Imp": "The share of all replies whose child beat its parent.",
    "gain": (
        "Per reply, log(1 + the child's rise in score / the way from its parent to the best program of the searches "
        "that the prompts came from). A small gain is the share of that way. An invalid or worse child gains 0."
    ),
    "root gain": "The mean of the square roots of the gains. It is less noisy, so the verdict rests on it.",
    "best of k": "The expected gain of the best of k replies to one prompt.",
    "duplicates": "The share of replies whose child is the parent, or the child of an earlier reply to that prompt.",
    "[low, high]": (
        "A 95% interval for these tasks, each weighing the same. It covers which prompts and replies were drawn, and "
        "which trainings where there are several."
    ),
    "early, middle, late": "The third of its search that a prompt came from.",
}


def show_probe(folder: Path) -> None:
    """Print one probe's figures."""
    report = compare_probes([load_probes(Entry(folder.name, [folder]))], compared=())
    _show([_by_task(report), _by_stage(report), _overall(report), _best_of(report)], report.warnings)


def report_probes(entries: Sequence[Entry], compared: Sequence[str], out: Path) -> ProbeReport:
    """Compare the probes, write the report to `out`, and print its main tables."""
    report = compare_probes(list(map(load_probes, entries)), compared)
    findings = [*report.warnings, *(each.verdict for each in report.comparisons), *report.notes]
    main = [table for table in (_overall(report), _best_of(report), _paired(report)) if table.rows]
    details = (_on_new_tasks(report), _by_stage(report), _by_task(report), _failures(report), _terms(report))
    further = [table for table in details if table.rows]
    values = {"title": "Probe report", "findings": findings, "glossary": _GLOSSARY}
    here = Path(__file__).parent
    with replacing_report(out, [each / PROBE_FILE for entry in entries for each in entry.folders]) as folder:
        write_json(folder / "report.json", asdict(report))
        write_text(folder / "report.md", render(here / "report.md.jinja", **values, tables=main + further, figures={}))
        page = {"warnings": report.warnings, "main": main, "charts": _charts(report), "further": further}
        write_text(folder / "index.html", render(here / "probe_report.html.jinja", **values, **page))
    _show(main, [*findings, f"Report: {out / 'index.html'}"])
    return report


def check_probes(entries: Sequence[Entry], compared: Sequence[str], upcoming: Upcoming) -> None:
    """Raise what `report_probes` would, as far as the folders exist."""
    folders = [folder for entry in entries for folder in entry.folders]
    if not upcoming.includes(*folders):
        compare_probes(list(map(load_probes, entries)), compared)
    for folder in folders:
        if not upcoming.includes(folder):
            ProbeFile.read(folder)


def _show(tables: Iterable[Table], lines: Sequence[str]) -> None:
    show_tables([table for table in tables if table.rows])
    say("\n".join(["", *lines]))


def _cells(figures: MainFigures, sign: str = "") -> list[str]:
    shares = [interval(figures.valid, f"{sign}.1%"), interval(figures.imp, f"{sign}.1%")]
    return [*shares, interval(figures.gain, f"{sign}.2%"), interval(figures.root_gain, f"{sign}.3f")]


def _overall(report: ProbeReport) -> Table:
    rows = [
        [run.label, *_cells(run.overall), interval(run.duplicates, ".1%"), interval(run.tokens_per_imp, ",.0f")]
        for run in report.runs
    ]
    title = f"Over all replies to {sum(report.prompts.values())} prompts of {len(report.prompts)} task(s)"
    return Table(f"{title}, with 95% intervals", ["run", *_MAIN_COLUMNS, "duplicates", "tokens per Imp"], rows)


def _best_of(report: ProbeReport) -> Table:
    ks = sorted({k for run in report.runs for k in run.best_of})[1:]  # the best of one is the gain
    rows = [[run.label, *(interval(run.best_of.get(k), ".2%") for k in ks)] for run in report.runs if ks]
    return Table("Expected gain of the best of k replies", ["run", *(f"k = {k}" for k in ks)], rows)


def _paired(report: ProbeReport) -> Table:
    rows = [
        [each.other, *_cells(each.overall, "+"), f"{each.prompts_won} : {each.prompts_lost}"]
        for each in report.comparisons
    ]
    title = f"Difference from {report.runs[0].label}, prompt by prompt"
    return Table(title, ["run", *_MAIN_COLUMNS, "prompts won : lost"], rows)


def _on_new_tasks(report: ProbeReport) -> Table:
    rows = [[each.other, *_cells(each.on_new_tasks, "+")] for each in report.comparisons]
    title = f"Difference from {report.runs[0].label}, with intervals for other tasks like these"
    return Table(title, ["run", *_MAIN_COLUMNS], rows)


def _by_task(report: ProbeReport) -> Table:
    return _broken_down(report, "task", lambda run: run.by_task)


def _by_stage(report: ProbeReport) -> Table:
    return _broken_down(report, "stage", lambda run: run.by_stage)


def _broken_down(report: ProbeReport, by: str, parts: Callable[[ProbeSummary], Mapping[str, MainFigures]]) -> Table:
    rows = [[name, run.label, *_cells(parts(run)[name])] for name in parts(report.runs[0]) for run in report.runs]
    return Table(f"By {by}", [by, "run", *_MAIN_COLUMNS], rows)


def _failures(report: ProbeReport) -> Table:
    rows = [
        [run.label, reason, str(count), f"{count / run.replies:.1%}"]
        for run in report.runs
        for reason, count in run.failures.items()
    ]
    return Table("Invalid replies", ["run", "reason", "replies", "share"], rows)


def _terms(report: ProbeReport) -> Table:
    return terms_table({run.label: {"model": run.model, "trainings": run.trainings} | run.terms for run in report.runs})


def _charts(report: ProbeReport) -> list[Forest]:
    if not report.comparisons:
        return []
    figures = {"all prompts": [each.overall for each in report.comparisons]}
    for stage in report.runs[0].by_stage:
        figures[f"{stage} prompts"] = [each.by_stage[stage] for each in report.comparisons]
    for task in report.prompts:
        figures[task] = [each.by_task[task] for each in report.comparisons]
    labels = [each.other for each in report.comparisons]
    x_label = f"difference from {report.runs[0].label}"
    return [
        Forest("Gain per reply", x_label, labels, {name: [each.gain for each in row] for name, row in figures.items()}),
        Forest("Imp share", x_label, labels, {name: [each.imp for each in row] for name, row in figures.items()}),
    ]
