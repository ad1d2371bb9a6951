"""Choosing among a training's checkpoints, on validation tasks alone."""

from collections.abc import Collection
from pathlib import Path

from eft.errors import UserError
from eft.models.checkpoints import PROVENANCE, Provenance
from eft.runs import read_manifest
from eft.tasks.held_out import held_out_by_name, is_named

FINAL = "final"  # the name of the last model's probe


def checkpoints_of(training: Path) -> dict[str, Path]:
    """A finished training's periodic checkpoints in their order, and then its last model."""
    manifest = read_manifest(training)
    if manifest is None or not (training / "model" / PROVENANCE).is_file():
        if manifest and not manifest["finished"]:
            raise UserError(f"checkpoints={training} is unfinished; run its `eft {manifest['stage']}` command again")
        raise UserError(
            f"checkpoints={training} is not the output folder of a training; for one model, set model.path="
        )
    periodic = [path.parent for path in training.glob(f"checkpoint-*/{PROVENANCE}")]
    periodic.sort(key=lambda folder: int(folder.name.removeprefix("checkpoint-")))
    return {folder.name: folder for folder in periodic} | {FINAL: training / "model"}


def unfit_for_choosing(names: Collection[str], last: Path) -> dict[str, str]:
    """The tasks, of these, whose name shows that they are no validation tasks of a training, each with the reason."""
    provenance = Provenance.read(last)
    assert provenance is not None
    reasons = dict.fromkeys((name for name in names if name in provenance.tasks), "trained on")
    return reasons | {
        name: "held out" for name in names if held_out_by_name(name) or is_named(name, provenance.hold_out)
    }
