"""The report's figures."""

import base64
import io
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Circle, Patch
from matplotlib.rcsetup import cycler
from matplotlib.ticker import MaxNLocator, PercentFormatter

from eft.analysis import intervals
from eft.analysis.evaluations import FinishedRun
from eft.analysis.intervals import Estimate
from eft.analysis.report_data import Comparison, RunOnTask, TaskRow
from eft.edits import EDITS
from eft.search.results import SearchResult
from eft.terminal import printable

Series = Callable[[SearchResult], Sequence[float | None]]  # the points of one search's line

_PANEL = (3.2, 2.4)  # inches
_COLUMNS = 3
_COLOURS = "#0072b2 #e69f00 #009e73 #d55e00 #cc79a7 #56b4e9 #000000 #999999".split()  # after Okabe and Ito

matplotlib.rcParams.update(
    {
        "text.parse_math": False,  # a dollar in a label is a dollar
        "axes.prop_cycle": cycler(color=_COLOURS),
        "font.size": 8,
        "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
        "svg.hashsalt": "eft",
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.formatter.useoffset": False,
    }
)


def curves(runs: Sequence[FinishedRun], tasks: Mapping[str, TaskRow]) -> Figure:
    if runs[0].stage == "policy":  # the first validation return comes with the first submission
        return _bands(runs, tasks, lambda search: [None, *search.curve], "episodes", "best validation so far")
    return _bands(runs, tasks, lambda search: [search.initial, *search.curve], "attempts", "best so far")


def rewards(runs: Sequence[FinishedRun], tasks: Mapping[str, TaskRow]) -> Figure:
    def by_step(search: SearchResult) -> list[float]:
        means = search.mean_rewards or []
        return [*means, means[-1]]  # a step's value spans the interval that ends at its number

    return _bands(runs, tasks, by_step, "step", "mean reward")


def _bands(
    runs: Sequence[FinishedRun],
    tasks: Mapping[str, TaskRow],
    series: Callable[[SearchResult], list[Any]],
    x: str,
    y: str,
) -> Figure:
    figure, panels = _panels(tasks)
    for axes, name in zip(panels, tasks, strict=True):
        lines = []
        for run in runs:
            values = np.array([series(search) for search in run.searches(name)], dtype=float)
            places = np.arange(values.shape[1])
            centre = values.mean(axis=0)
            margin = intervals.margin(values)
            lines += axes.step(places, centre, where="post")
            axes.fill_between(places, centre - margin, centre + margin, step="post", alpha=0.12, linewidth=0)
        axes.set(xlabel=x, ylabel=y)
    labels = [run.label for run in runs]
    figure.legend(lines, labels, loc="outside upper center", ncols=min(len(runs), 4), frameon=False)
    return figure


def timeline(runs: Sequence[FinishedRun], tasks: Mapping[str, TaskRow]) -> Figure:
    """A bar per search, and in it a block per submission, as wide as its episodes."""
    figure, panels = _panels(tasks, height=0.8 + 0.16 * sum(run.config["seeds"] for run in runs))
    colours = dict(zip(("first", *EDITS), ("C7", "C0", "C1", "C4", "C2"), strict=True))
    for axes, name in zip(panels, tasks, strict=True):
        searches = {f"{run.label} {search.seed}": search for run in runs for search in run.searches(name)}
        for row, search in enumerate(searches.values()):
            submissions = search.submissions
            widths = np.array([each.episodes for each in submissions])
            starts = widths.cumsum() - widths
            kinds = [colours[each.edit] for each in submissions]
            blocks = list(zip(starts, widths, strict=True))
            axes.broken_barh(blocks, (row - 0.4, 0.8), facecolors=kinds, edgecolor="white", linewidth=0.4)
            failed = [place for place, each in enumerate(submissions) if each.validation_mean is None]
            chosen = [] if search.selected is None else [search.selected]
            for places, mark in ((failed, "kx"), (chosen, "k*")):
                axes.plot((starts + widths / 2)[places], [row] * len(places), mark, markersize=4)
        axes.set(xlabel="episodes", xlim=(0, runs[0].config["budget"]), ylim=(len(searches) - 0.4, -0.6))
        axes.set_yticks(range(len(searches)), list(searches))
    keys: list[Any] = [Patch(color=colour) for colour in colours.values()]
    keys += [Line2D([], [], color="k", marker=mark, linestyle="") for mark in "x*"]
    columns = min(7, 3 * len(tasks))
    figure.legend(keys, [*colours, "failed", "chosen"], loc="outside upper center", ncols=columns, frameon=False)
    return figure


def gains(comparisons: Sequence[Comparison]) -> Figure:
    names = [*comparisons[0].gains, "mean", "median"]
    figure = Figure((6.4, 1 + len(names) * (0.12 + 0.08 * len(comparisons))), layout="constrained")
    axes = figure.subplots()
    marks: list[Any] = []
    for number, each in enumerate(comparisons):
        values, margins = _bars([*each.gains.values(), each.mean_gain, each.median_gain])
        places = np.arange(len(names)) + 0.7 * ((number + 0.5) / len(comparisons) - 0.5)
        marks.append(
            axes.errorbar(values, places, xerr=margins, fmt="o", color=f"C{number + 1}", markersize=3, linewidth=1)
        )
    axes.axvline(0, color="black", linewidth=0.6)
    axes.axhline(len(names) - 2.5, color="lightgrey", linewidth=0.6)
    axes.set(yticks=range(len(names)), yticklabels=names, ylim=(len(names) - 0.5, -0.5))
    axes.set_xlabel(f"gain over {comparisons[0].base}")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(marks, [each.other for each in comparisons], loc="outside upper center", ncols=4, frameon=False)
    return figure


def scaling(tasks: Mapping[str, TaskRow], counts: Mapping[str, int]) -> Figure:
    """Best values against the number of training tasks. `counts` gives that number by a run's label."""
    figure, panels = _panels(tasks)
    labels = sorted(counts, key=counts.__getitem__)
    for axes, task in zip(panels, tasks.values(), strict=True):
        values, margins = _bars([task.runs[label] for label in labels])
        axes.errorbar([counts[label] for label in labels], values, yerr=margins, fmt="o-", markersize=3, capsize=2)
        axes.set(xlabel="training tasks (0 is the base model)", ylabel="best value")
    return figure


def solution(drawing: Mapping[str, Any]) -> Figure:
    figure = Figure((2.4, 2.4) if "steps" not in drawing else (4, 2.4), layout="constrained")
    axes = figure.subplots()
    if "steps" in drawing:
        axes.stairs(drawing["steps"], np.linspace(0, 1, len(drawing["steps"]) + 1), fill=True)
        return figure
    axes.set(aspect="equal", xticks=[], yticks=[])
    axes.spines[:].set_visible(True)
    if "points" in drawing:
        axes.plot(*np.transpose(drawing["points"]), "o", markersize=4)
    for x, y, radius in drawing.get("circles", []):
        axes.add_patch(Circle((x, y), radius, alpha=0.6))  # the axes' default limits are the unit square
    return figure


def save(figure: Figure, stem: Path) -> str:
    """Write the figure as PDF and SVG, and return it for embedding."""
    figure.draw_without_rendering()
    figure.set_layout_engine("none")  # laying out is most of the cost, so do it once
    figure.savefig(stem.with_suffix(".pdf"), metadata={"CreationDate": None})
    stem.with_suffix(".svg").write_bytes(svg := _svg(figure))
    return _data_url(svg)


def embed(figure: Figure) -> str:
    return _data_url(_svg(figure))


def _svg(figure: Figure) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format="svg", metadata={"Date": None})
    return buffer.getvalue()


def _data_url(svg: bytes) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(svg).decode()


def _panels(tasks: Mapping[str, TaskRow], height: float = _PANEL[1]) -> tuple[Figure, list[Axes]]:
    columns = 2 if len(tasks) == 4 else min(len(tasks), _COLUMNS)
    rows = math.ceil(len(tasks) / columns)
    figure = Figure((_PANEL[0] * columns, height * rows + 0.4), layout="constrained")
    panels = [figure.add_subplot(rows, columns, number + 1) for number in range(len(tasks))]
    for axes, (name, task) in zip(panels, tasks.items(), strict=True):
        axes.set_title(f"{printable(name)} {'↑' if task.maximize else '↓'}")
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes.yaxis.set_major_locator(MaxNLocator(4))
    return figure, panels


def _bars(estimates: Sequence[Estimate | RunOnTask | None]) -> tuple[list[float], list[float]]:
    """The centres of error bars, and their half-widths."""
    present = [each for each in estimates if each]
    return [each.value for each in present], [0 if each.high is None else each.high - each.value for each in present]
