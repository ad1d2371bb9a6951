"""Evaluations → a comparison with error bars, in the terminal and as a page."""

from typing import Annotated

from pydantic import Field, NonNegativeInt

from eft.analysis.folder import replacing_report
from eft.analysis.pooling import Entry, entries, load_entry
from eft.cli import run_stage
from eft.config import Settings, UserPath, one_or_many
from eft.errors import UserError
from eft.identity import Identity
from eft.runs import Upcoming, is_finished, read_manifest
from eft.search.results import RESULTS
from eft.terminal import say

Folders = Annotated[list[UserPath], one_or_many, Field(min_length=1)]  # that are pooled into one run


class Config(Settings):
    runs: Annotated[list[Folders], one_or_many, Field(min_length=1)]
    labels: list[str] | None
    num_tasks: list[NonNegativeInt | None] | None
    compare: Annotated[list[str], one_or_many]
    out: UserPath


def main(config: Config) -> None:
    named = entries(config.runs, config.labels)
    if are_probes(config, named):
        from eft.analysis.probe_report import report_probes

        report_probes(named, config.compare, config.out)
        return
    scaling = points_of_the_curve(config, named)
    runs = [load_entry(entry) for entry in named]

    # SciPy and Matplotlib take a second to import, so a mistake above is reported first.
    from eft.analysis.comparison import compare
    from eft.analysis.document import findings, write_report
    from eft.analysis.tables import attempt_tables, result_tables, show_tables

    report, runs, journals = compare(runs, config.compare, scaling)
    results = [folder / RESULTS for run in runs if run.finished for folder in run.folders]
    with replacing_report(config.out, results) as folder:
        write_report(folder, report, runs, journals)
    show_tables(result_tables(report) + attempt_tables(report))
    say("\n".join(["", *findings(report), f"Report: {config.out / 'index.html'}"]))


def check(config: Config, upcoming: Upcoming) -> bool:
    named = entries(config.runs, config.labels, upcoming)
    points_of_the_curve(config, named)
    if are_probes(config, named):
        from eft.analysis.probe_report import check_probes

        check_probes(named, config.compare, upcoming)
    else:
        for entry in named:
            if written := [folder for folder in entry.folders if not upcoming.includes(folder)]:
                load_entry(Entry(entry.label, written))
    is_finished(config.out, Identity("report"))
    return False  # it prints its result


def are_probes(config: Config, named: list[Entry]) -> bool:
    manifests = [read_manifest(folder) for entry in named for folder in entry.folders]
    found = any(manifest and manifest["stage"] == "probe" for manifest in manifests)
    if found and config.num_tasks is not None:
        raise UserError("num_tasks= is for searches, and these runs are probes")
    return found


def points_of_the_curve(config: Config, named: list[Entry]) -> dict[str, int]:
    """The number of training tasks of each run that has one, by its label."""
    if config.num_tasks is None:
        return {}
    if len(config.num_tasks) != len(named):
        raise UserError("num_tasks= needs one count, or null, for each run")
    return {entry.label: count for entry, count in zip(named, config.num_tasks, strict=True) if count is not None}


if __name__ == "__main__":
    run_stage("report", Config, main)
