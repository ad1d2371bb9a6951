"""Draws the report's charts and solutions as files, for a paper."""

import math
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Circle, Patch
from matplotlib.rcsetup import cycler
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from eft.analysis.charts import Chart, Forest, LineChart, Timeline
from eft.terminal import printable

_PANEL = (3.2, 2.4)  # inches
_LEGEND_LINE = 0.2  # inches
_COLUMNS = 3
_CHARACTERS_PER_INCH = 14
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


def draw(chart: Chart) -> Figure:
    if isinstance(chart, LineChart):
        return _lines(chart)
    return _forest(chart) if isinstance(chart, Forest) else _timeline(chart)


def solution(drawing: Mapping[str, Any]) -> Figure:
    figure = Figure((2.4, 2.4) if "steps" not in drawing else (3.4, 2.4), layout="constrained")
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


def save(figure: Figure, stem: Path) -> None:
    """Write the figure as PDF and SVG."""
    stem.parent.mkdir(parents=True, exist_ok=True)
    if engine := figure.get_layout_engine():
        engine.execute(figure)
        figure.set_layout_engine(None)  # laying out is most of the cost, so do it once
    figure.savefig(f"{stem}.pdf", metadata={"CreationDate": None})
    figure.savefig(f"{stem}.svg", metadata={"Date": None})


def _lines(chart: LineChart) -> Figure:
    figure, panels = _panels([panel.title for panel in chart.panels])
    for axes, panel in zip(panels, chart.panels, strict=True):
        for line in panel.lines:
            colour = f"C{line.colour}"
            axes.plot(line.x, line.y, "o-" if chart.dotted else "-", color=colour, markersize=3)
            axes.fill_between(line.x, line.low, line.high, color=colour, alpha=0.12, linewidth=0)
        axes.set(xlabel=chart.x_label, ylabel=chart.y_label)
    _legend(figure, _strokes(range(len(chart.labels))), chart.labels)
    return figure


def _timeline(chart: Timeline) -> Figure:
    figure, panels = _panels(list(chart.panels), height=0.8 + 0.16 * max(map(len, chart.panels.values())))
    colours = dict(zip(chart.kinds, ("C7", "C0", "C1", "C4", "C2"), strict=True))
    for axes, searches in zip(panels, chart.panels.values(), strict=True):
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
        axes.set(xlabel="training episodes", xlim=(0, chart.axis.end), ylim=(len(searches) - 0.4, -0.6))
        axes.title.set(x=1, horizontalalignment="right")  # the names leave the bars narrower than a long title
        axes.set_yticks(range(len(searches)), [_shortened(name, inches=1.6) for name in searches])
    keys: list[Any] = [Patch(color=colour) for colour in colours.values()]
    keys += [Line2D([], [], color="k", marker=mark, linestyle="") for mark in "x*"]
    _legend(figure, keys, [*colours, "failed", "chosen"])
    return figure


def _forest(chart: Forest) -> Figure:
    count = len(chart.labels)
    figure = Figure((6.4, 1 + len(chart.rows) * (0.12 + 0.08 * count)), layout="constrained")
    axes = figure.subplots()
    for row, estimates in enumerate(chart.rows.values()):
        for number, estimate in enumerate(estimates):
            place = row + 0.7 * ((number + 0.5) / count - 0.5)
            colour = f"C{chart.first_colour + number}"
            if estimate:
                axes.plot(estimate.value, place, "o", color=colour, markersize=3)
                axes.plot(np.array([estimate.low, estimate.high], float), [place, place], color=colour, linewidth=1)
    axes.axvline(0, color="black", linewidth=0.6)
    axes.set_yticks(range(len(chart.rows)), [_shortened(name, inches=3) for name in chart.rows])
    axes.set(xlabel=_shortened(chart.x_label, inches=4), ylim=(len(chart.rows) - 0.5, -0.5))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    _legend(figure, _strokes(range(chart.first_colour, chart.first_colour + count)), chart.labels)
    return figure


def _panels(titles: Sequence[str], height: float = _PANEL[1]) -> tuple[Figure, list[Axes]]:
    columns = 2 if len(titles) == 4 else min(len(titles), _COLUMNS)
    rows = math.ceil(len(titles) / columns)
    figure = Figure((_PANEL[0] * columns, height * rows + 0.2), layout="constrained")
    panels = [figure.add_subplot(rows, columns, number + 1) for number in range(len(titles))]
    for axes, title in zip(panels, titles, strict=True):
        axes.set_title(_shortened(title, inches=2.6), y=1)  # a fixed place is much quicker to lay out
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.yaxis.set_major_locator(MaxNLocator(4))
    return figure, panels


def _strokes(colours: Iterable[int]) -> list[Line2D]:
    return [Line2D([], [], color=f"C{colour}") for colour in colours]


def _legend(figure: Figure, keys: Sequence[Any], labels: Sequence[str]) -> None:
    """Above the panels, in as many columns as fit. The figure grows to make room."""
    if labels:
        room = int(figure.get_figwidth() * _CHARACTERS_PER_INCH)
        columns = max(room // (max(map(len, labels)) + 6), 1)
        wrapped = [textwrap.fill(label, room - 6) for label in labels]
        lines = math.ceil(sum(label.count("\n") + 1 for label in wrapped) / columns)
        figure.set_figheight(figure.get_figheight() + lines * _LEGEND_LINE)
        figure.legend(keys, wrapped, loc="outside upper center", ncols=columns, frameon=False)


def _shortened(text: str, inches: float) -> str:
    """The text without its middle, if it would not fit."""
    text = printable(text)
    half = int(inches * _CHARACTERS_PER_INCH) // 2
    return text if len(text) <= 2 * half + 1 else f"{text[:half]}…{text[-half:]}"
