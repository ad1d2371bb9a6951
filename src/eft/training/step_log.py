"""metrics.jsonl, and the speed figures that go into it."""

import json
import time
from collections import defaultdict
from collections.abc import Mapping

from eft.models import hardware
from eft.runs import append_line, recover_lines, write_text
from eft.training.forecast import forward_flops
from eft.training.plan import TrainingPlan


class StepLog:
    """Counts what each step did, and appends the lines of metrics.jsonl."""

    def __init__(self, plan: TrainingPlan, first_step: int) -> None:
        """Lines after `first_step` belong to steps that are about to be redone, and are removed."""
        self._plan = plan
        self._path = plan.config.out / "metrics.jsonl"
        self._since_last_line: defaultdict[str, float] = defaultdict(float)
        if hardware.rank() == 0 and self._path.exists():
            rows = [row for row in recover_lines(self._path) if row["step"] <= first_step]
            write_text(self._path, "".join(json.dumps(row) + "\n" for row in rows))

    def start_step(self) -> None:
        self._started = time.perf_counter()

    def end_step(self, rows: list[int]) -> None:
        plan = self._plan
        counted = self._since_last_line
        counted["seconds"] += time.perf_counter() - self._started
        counted["steps"] += 1
        counted["tokens"] += plan.train.computed_tokens(rows)
        counted["flops"] += 3 * forward_flops(plan.architecture, plan.memory.parameters, plan.train, rows)

    def speed(self, step: int) -> dict[str, float]:
        """The speed figures since the last line. Every rank must call this.

        They count real tokens only, and leave out the time spent on validation and saving.
        """
        plan = self._plan
        counted = self._since_last_line
        peak = hardware.peak_flops()
        speed = {
            "tokens": counted["tokens"],
            "tokens_per_second": counted["tokens"] / counted["seconds"],
            "memory_gb": hardware.over_ranks([hardware.peak_memory() / hardware.GB], largest=True)[0],
            "eta_seconds": counted["seconds"] / counted["steps"] * (len(plan.steps) - step),
        }
        if peak and not plan.placement.lora:
            speed["mfu"] = counted["flops"] / counted["seconds"] / (peak * plan.placement.ranks)
        counted.clear()
        return speed

    def write(self, step: int, values: Mapping[str, float]) -> None:
        if hardware.rank() == 0:
            append_line(self._path, json.dumps({"step": step, **values}))
