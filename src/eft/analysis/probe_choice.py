"""Chooses among a training's checkpoints by their probes, and records the choice."""

import os
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

from eft.analysis.pooling import Entry
from eft.analysis.probe_report import report_probes
from eft.runs import FORMAT, write_json
from eft.terminal import say


def write_choice(out: Path, checkpoints: Mapping[str, str], left_out: Mapping[str, str]) -> None:
    """Choose the highest root gain, and of equals the latest. `checkpoints` are their folders, in order.

    The last model is the report's base. `out/model` becomes a link to the chosen one.
    """
    latest_first = [Entry(name, [out / name]) for name in reversed(list(checkpoints))]
    report = report_probes(latest_first, compared=(), out=out / "report")
    best = max(report.runs, key=lambda run: run.overall.root_gain.value)
    folder = checkpoints[best.label]
    gains = {run.label: asdict(run.overall.root_gain) for run in report.runs}
    choice = {"chosen": best.label, "folder": folder, "root_gains": gains, "tasks": list(report.prompts)}
    write_json(out / "choice.json", {"format": FORMAT, **choice, "left_out": dict(left_out)})
    link = out / "model"
    link.unlink(missing_ok=True)
    link.symlink_to(os.path.relpath(Path(folder).resolve(), out.resolve()), target_is_directory=True)
    if len(checkpoints) == 1:
        say("The training kept no periodic checkpoint; see trainer.save_steps and trainer.save_total_limit.")
    say(f"Chose {best.label}, whose root gain is the highest on {len(report.prompts)} validation task(s): {link}")
    if any(each.other == best.label and not each.distinguishable for each in report.comparisons):
        say("Its lead over the last model is within the noise.")
