"""Weights & Biases: whether to use it, and a run that is fed while the work goes on."""

import netrc
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from eft.errors import UserError
from eft.identity import Identity, digest

_LOG_EVERY_SECONDS = 30


def use_wandb(setting: bool | None) -> bool:
    """What `wandb=` comes to. By default it is on for a user who is logged in."""
    logged_in = "WANDB_API_KEY" in os.environ
    with suppress(OSError, netrc.NetrcParseError):
        logged_in |= "api.wandb.ai" in netrc.netrc().hosts
    if setting and not logged_in and os.environ.get("WANDB_MODE") not in ("offline", "disabled"):
        raise UserError("wandb=true, but you are not logged in; run `wandb login`, or set WANDB_MODE=offline")
    return logged_in if setting is None else setting


@contextmanager
def wandb_run(out: Path, identity: Identity, step: str) -> Iterator[Any]:
    """A run whose charts are drawn against the metric named `step`.

    A folder's work is one run, also when it resumes or grows. The user's WANDB_ variables come first.
    """
    import wandb  # a second to import

    ours = {
        "project": "eft",
        "name": f"{identity.stage} {out.name}",
        "dir": str(out / ".wandb"),
        "run_id": digest(str(out), identity.stage, identity.inputs.get("model"))[:16],
        "resume": "allow",
    }
    chosen: dict[str, Any] = {name: os.environ.get(f"WANDB_{name.upper()}", value) for name, value in ours.items()}
    Path(chosen["dir"]).mkdir(parents=True, exist_ok=True)
    chosen["id"] = chosen.pop("run_id")
    try:
        # With the console off, W&B leaves our terminal alone.
        run = wandb.init(**chosen, job_type=identity.stage, reinit="create_new", settings=wandb.Settings(console="off"))
    except wandb.Error as error:
        raise UserError(f"cannot start a W&B run ({error}); set wandb=false or WANDB_MODE=offline") from None
    with run:
        run.config.update(dict(identity.settings), allow_val_change=True)
        run.define_metric("*", step_metric=step)
        yield run


@contextmanager
def logging_to_wandb(
    out: Path, identity: Identity, step: str, metrics: Callable[[], Mapping[str, Any]]
) -> Iterator[None]:
    """Log the `metrics` to a `wandb_run` every half minute, and at the end."""
    ended = threading.Event()
    with wandb_run(out, identity, step) as run:

        def keep_logging() -> None:
            while not ended.wait(_LOG_EVERY_SECONDS):
                run.log(dict(metrics()))

        thread = threading.Thread(target=keep_logging)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()
            run.log(dict(metrics()))
