"""The data card and its plots. They are SVG from a template, as matplotlib is slow to import."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from eft.data.entries import Entry
from eft.data.filters import REASONS
from eft.data.prepared import SHARD_NUMBER
from eft.data.shards import described
from eft.data.summary import OUTCOMES
from eft.identity import digest
from eft.lengths import BYTES_PER_TOKEN
from eft.pages import render
from eft.runs import write_text

_HERE = Path(__file__).parent
_GROUPINGS = {"mode": "Edit mode", "domain": "Domain", "task": "Task"}


@dataclass(frozen=True)
class LogAxis:
    """A logarithmic axis whose ticks are evenly spaced."""

    lowest: float
    highest: float
    ticks: tuple[str, ...]

    def place(self, value: float) -> float:
        """From 0 to 1. A value beyond an end is drawn at that end."""
        inside = min(max(value, self.lowest), self.highest)
        return math.log(inside / self.lowest) / math.log(self.highest / self.lowest)


_GAIN_AXIS = LogAxis(1e-4, 10, ("≤0.01%", "0.1%", "1%", "10%", "100%", "≥1000%"))
_TOKEN_AXIS = LogAxis(10, 1e5, ("≤10", "100", "1K", "10K", "≥100K"))


def write_card(folder: Path, summary: Mapping[str, Any], samples: Sequence[Entry]) -> None:
    # The `datasets` library keys its cache on the card's header, so that holds a hash of the samples.
    content_hash = digest([(entry.content, entry.split, described(entry)) for entry in samples], summary["choices"])
    plots = {grouping: f"by_{grouping}.svg" for grouping in _GROUPINGS}
    for grouping, title in _GROUPINGS.items():
        plot = render(
            _HERE / "plot.svg.jinja",
            title=title,
            counts=summary[f"{grouping}s"],
            percentiles=summary["percentiles"][grouping],
            gain_axis=_GAIN_AXIS,
            token_axis=_TOKEN_AXIS,
        )
        write_text(folder / plots[grouping], plot)
    card = render(
        _HERE / "card.md.jinja",
        **summary,
        reasons=REASONS,
        outcomes=OUTCOMES,
        content_hash=content_hash,
        shard_number=SHARD_NUMBER,
        groupings=_GROUPINGS,
        plots=plots,
        bytes_per_token=BYTES_PER_TOKEN,
    )
    write_text(folder / "README.md", card)
