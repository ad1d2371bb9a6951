"""Where values lie in a chart on the page, in percent of its width and height."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

Numbers = Iterable[float]
Unit = Literal["value", "count", "share"]

_MOST_GAPS = 5  # between ticks
_PADDING = 0.05  # of the range, at each end


@dataclass(frozen=True)
class Axis:
    start: float  # the value at the left, or at the top
    end: float
    unit: Unit = "value"

    @classmethod
    def around(cls, values: Numbers, unit: Unit = "value") -> Self:
        """An axis that holds these values, with a little room. It ignores NaN."""
        finite = [float(value) for value in values if math.isfinite(value)] or [0.0]
        low = min(finite)
        high = max(finite)
        size = max(abs(low), abs(high))
        if size < 1e-100:
            return cls(-1, 1, unit)
        room = _PADDING * (high - low if high - low > 1e-12 * size else size)
        return cls(low - room, high + room, unit)

    def upright(self) -> "Axis":
        """The same range for a vertical axis, since a page counts from the top."""
        return Axis(self.end, self.start, self.unit)

    def place(self, value: float) -> float:
        return round(100 * (float(value) - self.start) / (self.end - self.start), 1)

    @cached_property
    def ticks(self) -> list[tuple[float, str]]:
        """The place and the label of a few round values."""
        low, high = sorted([self.start, self.end])
        least = max((high - low) / _MOST_GAPS, 1 if self.unit == "count" else 0)
        power = 10.0 ** math.floor(math.log10(least))
        gap = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least)
        values = [gap * place for place in range(math.ceil(low / gap), math.floor(high / gap) + 1)]
        return list(zip(map(self.place, values), _labels(values, gap, self.unit), strict=True))

    @property
    def longest_label(self) -> int:
        return max((len(text) for _, text in self.ticks), default=0)


def _labels(values: list[float], gap: float, unit: Unit) -> list[str]:
    if unit == "share":
        return [f"{round(100 * value, 10):g}%" for value in values]
    if unit == "count":
        size, suffix = max(pair for pair in [(1, ""), (1e3, "k"), (1e6, "M")] if pair[0] <= max([1, *values]))
        return [f"{value / size:g}{suffix}" if value else "0" for value in values]
    # Enough digits to tell close values apart, and few enough to hide rounding errors.
    needed = math.ceil(math.log10(max([gap, *map(abs, values)]) / gap)) + 1
    return [f"{value:.{max(needed, 9)}g}" for value in values]


@dataclass(frozen=True)
class Frame:
    """Two axes, which turn points into the data of SVG paths. Points with NaN are left out."""

    x: Axis
    y: Axis

    def line(self, x: Numbers, y: Numbers) -> str:
        points = self._points(x, y)
        return "M" + " ".join(points) if points else ""

    def band(self, x: list[float], low: list[float], high: list[float]) -> str:
        return self.line([*x, *reversed(x)], [*low, *reversed(high)])

    def dots(self, x: Numbers, y: Numbers) -> str:
        """A line of no length at each point, which a round cap makes a dot."""
        return "".join(f"M{point}h0" for point in dict.fromkeys(self._points(x, y)))

    def _points(self, x: Numbers, y: Numbers) -> list[str]:
        return [f"{self.x.place(a):g},{self.y.place(b):g}" for a, b in zip(x, y, strict=True) if math.isfinite(b)]
