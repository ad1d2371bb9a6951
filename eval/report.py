"""Evaluations → a comparison with error bars, in the terminal and as a page."""

from typing import Annotated

from pydantic import Field, NonNegativeInt

from eft.analysis.evaluations import choose_labels, load_run
from eft.cli import run_stage
from eft.config import Settings, UserPath, one_or_many
from eft.errors import UserError
from eft.identity import Identity, digest_files
from eft.runs import Upcoming, is_finished, open_run
from eft.search.results import RESULTS
from eft.terminal import say, show_table


class Config(Settings):
    runs: Annotated[list[UserPath], one_or_many, Field(min_length=1)]
    labels: list[str] | None
    num_tasks: list[NonNegativeInt | None] | None
    compare: Annotated[list[str], one_or_many]
    out: UserPath


def main(config: Config) -> None:
    labels = choose_labels(config.runs, config.labels)
    scaling = points_of_the_curve(config, labels)
    runs = list(map(load_run, config.runs, labels))

    # SciPy and Matplotlib take a second to import, so a mistake above is reported first.
    from eft.analysis.comparison import compare
    from eft.analysis.document import FIGURE_FILES, findings, write_report
    from eft.analysis.tables import main_tables

    report, runs = compare(runs, config.compare, scaling)
    # A report is cheap and derived, so a new one may replace an old one.
    with open_run(config.out, Identity("report")) as run, run.publishing(outdated=FIGURE_FILES) as folder:
        run.manifest["inputs"] = {str(each.folder): digest_files([each.folder / RESULTS]) for each in runs}
        write_report(folder, report, runs)
    for table in main_tables(report):
        say(f"\n{table.title}")
        show_table(table.columns, table.rows)
    say("\n".join(["", *findings(report), f"Report: {config.out / 'index.html'}"]))


def check(config: Config, upcoming: Upcoming) -> bool:
    labels = choose_labels(config.runs, config.labels)
    points_of_the_curve(config, labels)
    for folder, label in zip(config.runs, labels, strict=True):
        if not upcoming.includes(folder):
            load_run(folder, label)
    is_finished(config.out, Identity("report"))
    return False  # it prints its result


def points_of_the_curve(config: Config, labels: list[str]) -> dict[str, int]:
    """The number of training tasks of each run that has one, by its label."""
    if config.num_tasks is None:
        return {}
    if len(config.num_tasks) != len(labels):
        raise UserError("num_tasks= needs one count, or null, for each run")
    return {label: count for label, count in zip(labels, config.num_tasks, strict=True) if count is not None}


if __name__ == "__main__":
    run_stage("report", Config, main)
