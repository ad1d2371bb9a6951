"""What one check found."""

from dataclasses import dataclass, field
from typing import Literal

State = Literal["ok", "slow", "failed", "skipped"]  # slow: the recipe runs without it, but takes much longer


@dataclass(frozen=True)
class Finding:
    check: str
    state: State
    detail: str
    figures: dict[str, float] = field(default_factory=dict)
