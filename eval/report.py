"""Evaluations → a comparison with error bars, in the terminal and as a page."""

from typing import Annotated

from pydantic import Field, NonNegativeInt

from eft.analysis.evaluations import load
from eft.cli import run_stage
from eft.config import Settings, UserPath, one_or_many
from eft.errors import UserError
from eft.identity import digest_files
from eft.runs import open_run
from eft.search.journal import RESULTS
from eft.terminal import say, show_table


class Config(Settings):
    runs: Annotated[list[UserPath], one_or_many, Field(min_length=1)]
    labels: list[str] | None
    num_tasks: list[NonNegativeInt | None] | None
    out: UserPath


def main(config: Config) -> None:
    runs = load(config.runs, config.labels)
    if config.num_tasks is not None and len(config.num_tasks) != len(runs):
        raise UserError("num_tasks= needs one count, or null, for each run")
    scaling = {run.label: count for run, count in zip(runs, config.num_tasks or [], strict=False) if count is not None}

    # SciPy and Matplotlib take a second to import, so a mistake above is reported first.
    from eft.analysis.comparison import compare
    from eft.analysis.document import findings, write_report
    from eft.analysis.tables import main_tables

    report = compare(runs) | {"scaling": scaling}
    # A report is cheap and derived, so a new one may replace an old one.
    with open_run(config.out, "report", {}) as run, run.publishing() as folder:
        run.manifest["inputs"] = {str(each.folder): digest_files([each.folder / RESULTS]) for each in runs}
        write_report(folder, report, runs, scaling)
    for table in main_tables(report):
        say(f"\n{table.title}")
        show_table(table.columns, table.rows)
    say("\n".join(["", *findings(report), f"Report: {config.out / 'index.html'}"]))


if __name__ == "__main__":
    run_stage("report", Config, main)
