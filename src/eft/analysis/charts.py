"""What the report's charts show. parts.html.jinja draws them on the page, and figures.py as files."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import ClassVar

import numpy as np

from eft.analysis.attempts import Journals
from eft.analysis.axes import Axis, Frame
from eft.analysis.evaluations import ReportedRun, StoredSearch
from eft.analysis.intervals import Estimate
from eft.analysis.report_data import Report
from eft.analysis.samples import Sample
from eft.analysis.tables import heading
from eft.edits import EDITS

# A search's value from each place on the x axis onwards, or None while it has none.
Steps = tuple[Sequence[float], Sequence[float | None]]

_MOST_STEPS = 100  # of one line; more could not be told apart
_LAST_STEP = 0.04  # the last value is drawn on for this share of the line's length, so that its band shows


@dataclass(frozen=True)
class Line:
    """Points to be joined by straight lines, with their 95% band."""

    colour: int  # the place of its run
    x: list[float]
    y: list[float]
    low: list[float]
    high: list[float]


@dataclass(frozen=True)
class Panel:
    title: str
    lines: list[Line]

    @cached_property
    def frame(self) -> Frame:
        width = max((x for line in self.lines for x in line.x), default=0)
        heights = Axis.around(value for line in self.lines for value in (*line.low, *line.high))
        return Frame(Axis(0, width or 1, "count"), heights.upright())


@dataclass(frozen=True)
class LineChart:
    """A panel for each task."""

    title: str
    x_label: str
    y_label: str
    labels: Sequence[str]  # of the colours
    panels: list[Panel]
    note: str = ""
    dotted: bool = False
    macro: ClassVar[str] = "lines"


@dataclass(frozen=True)
class Forest:
    """Shares with their intervals, a row for each thing that is estimated."""

    title: str
    x_label: str
    labels: Sequence[str]
    rows: Mapping[str, Sequence[Estimate | None]]  # an estimate for each label
    first_colour: int = 1  # the base has colour 0, and no gain over itself
    macro: ClassVar[str] = "forest"

    @cached_property
    def axis(self) -> Axis:
        ends = [end for row in self.rows.values() for each in row if each for end in (each.low, each.value, each.high)]
        return Axis.around([0.0, *filter(None, ends)], "share")


@dataclass(frozen=True)
class Timeline:
    """A bar per policy search, and in it a block per submission, as wide as its episodes."""

    title: str
    panels: Mapping[str, Mapping[str, StoredSearch]]  # by the task's heading, and the search's name
    axis: Axis
    note: str = "A submission failed if it has no validation return. The chosen one has the best."
    kinds: ClassVar[tuple[str, ...]] = ("first", *EDITS)
    macro: ClassVar[str] = "timeline"


Chart = LineChart | Forest | Timeline


def charts(report: Report, runs: Sequence[ReportedRun], journals: Journals) -> dict[str, Chart]:
    """The charts that these runs have, by the name of their files."""
    y_label = "best validation return so far" if report.episodes else "best value so far"
    x_label = "training episodes" if report.episodes else "attempts"

    def chart(x: str, y: str, steps: Callable[[StoredSearch], Steps | None], note: str = "") -> LineChart:
        panels = [Panel(heading(name, task), _lines(runs, name, steps)) for name, task in report.tasks.items()]
        return LineChart(
            f"{y.capitalize()} against {x}, with 95% bands", x, y, [run.label for run in runs], panels, note
        )

    note = "" if all(run.finished for run in runs) else "An unfinished run is drawn as far as its slowest seed has got."
    found: dict[str, Chart] = {"curves": chart(x_label, y_label, _by_attempt, note)}
    if any(attempt.tokens for attempts in journals.values() for attempt in attempts):
        note = "A search that has ended keeps its last value. A run whose replies have no token counts is left out."
        found["tokens"] = chart("reply tokens", y_label, lambda search: _by_tokens(search, journals), note)
    if all(search.mean_rewards for run in runs for search in run.results):
        found["rewards"] = chart("steps", "mean reward of the rollouts", _rewards)
    if report.episodes:
        panels = {
            heading(name, task): {
                f"{run.label}, {run.name_of(each)}": each for run in runs for each in run.searches(name)
            }
            for name, task in report.tasks.items()
        }
        budget = max(run.config["budget"] for run in runs)
        found["timeline"] = Timeline("Submissions, by kind of edit", panels, Axis(0, budget, "count"))
    if report.comparisons and report.comparisons[0].gains:
        found["gains"] = _gains(report)
    if report.scaling:
        found["scaling"] = _scaling(report)
    return found


def _by_attempt(search: StoredSearch) -> Steps:
    """For a policy, by episode. Its first validation return comes with its first submission."""
    start = search.initial if search.episodes is None else None
    return range(len(search.curve) + 1), [start, *search.curve]


def _by_tokens(search: StoredSearch, journals: Journals) -> Steps | None:
    attempts = journals[search.folder]
    spent = [0, *accumulate(attempt.tokens for attempt in attempts)]
    if not spent[-1]:
        return None
    if search.episodes is None:
        return spent, [search.initial, *search.curve[: len(attempts)]]
    # The starter is submitted first, and then each child that is new.
    submitted = [0, *(spent[attempt.number] for attempt in attempts if attempt.evaluated)]
    ends = accumulate(submission.episodes for submission in search.submissions)
    values = [search.curve[end - 1] for end in ends]
    return [*submitted[: len(values)], spent[-1]], [*values[: len(submitted)], values[-1]]


def _rewards(search: StoredSearch) -> Steps:
    means = search.mean_rewards or []
    return range(len(means) + 1), [*means, means[-1]]  # a step's value spans the interval that ends at its number


def _lines(runs: Sequence[ReportedRun], task: str, steps: Callable[[StoredSearch], Steps | None]) -> list[Line]:
    lines = []
    for colour, run in enumerate(runs):
        searches = run.searches(task)
        series = [each for search in searches if (each := steps(search))]
        if len(series) < len(searches):
            continue
        ends = [places[-1] for places, _ in series]
        end = max(ends) if run.finished else min(ends)
        x = np.unique([place for places, _ in series for place in places if place <= end])
        if len(x) > _MOST_STEPS + 1:
            x = np.linspace(0, end, _MOST_STEPS + 1)
        held = [np.array(values, float)[np.searchsorted(places, x, side="right") - 1] for places, values in series]
        lines.append(staircase(colour, x.tolist(), Sample.of(searches, held)))
    return lines


def staircase(colour: int, x: Sequence[float], sample: Sample) -> Line:
    """The sample's mean and band, each value held from its `x` to the next."""
    levels = np.stack([sample.centre, sample.centre - sample.margin, sample.centre + sample.margin], axis=1)
    changes = [0, *(np.flatnonzero((levels[1:] != levels[:-1]).any(axis=1)) + 1)]
    edges = [*(x[place] for place in changes), x[-1] + _LAST_STEP * (x[-1] or 1)]
    y, low, high = np.repeat(levels[changes], 2, axis=0).T.tolist()
    return Line(colour, np.repeat(edges, 2)[1:-1].tolist(), y, low, high)


def _gains(report: Report) -> Forest:
    comparisons = report.comparisons
    rows: dict[str, Sequence[Estimate | None]] = {
        name: [each.gains[name] for each in comparisons] for name in comparisons[0].gains
    }
    rows["mean over tasks"] = [each.mean_gain for each in comparisons]
    rows["median over tasks"] = [each.median_gain for each in comparisons]
    labels = [each.other for each in comparisons]
    return Forest("Gain per task, with 95% intervals", f"gain over {comparisons[0].base}", labels, rows)


def _scaling(report: Report) -> LineChart:
    labels = sorted(report.scaling, key=report.scaling.__getitem__)
    panels = []
    for name, task in report.tasks.items():
        points = [task.runs[label] for label in labels]
        line = Line(
            colour=0,
            x=[report.scaling[label] for label in labels],
            y=[point.value for point in points],
            low=[point.value if point.low is None else point.low for point in points],
            high=[point.value if point.high is None else point.high for point in points],
        )
        panels.append(Panel(heading(name, task), [line]))
    title = "Best value against the number of training tasks, with 95% bands"
    return LineChart(title, "training tasks (0 is the base model)", "best value", [], panels, dotted=True)
