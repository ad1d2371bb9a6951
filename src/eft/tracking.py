"""Weights & Biases: whether to use it, and a run that is fed while the work goes on."""

import netrc
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, Literal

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

    A folder's work is one run, also when it resumes or grows.
    """
    run_id = digest(str(out), identity.stage, identity.inputs.get("model"))
    with _start(f"{identity.stage} {out.name}", out / ".wandb", run_id, identity.stage, "create_new") as run:
        run.config.update(dict(identity.settings), allow_val_change=True)
        run.define_metric("*", step_metric=step)
        yield run


def trainers_wandb_run(stage: str, name: str, out: Path, run_id: str) -> AbstractContextManager[object]:
    """The run that transformers' Trainer logs to, unless the calling program has started one of its own.

    The Trainer would start one but never end it, so a second training in this process would log to the first one's.
    """
    import wandb

    return nullcontext() if wandb.run else _start(name, out, run_id, stage, "default")


def _start(name: str, folder: Path, run_id: str, stage: str, reinit: Literal["default", "create_new"]) -> Any:
    """Start or resume a run. The user's WANDB_ variables come first."""
    import wandb  # a second to import

    ours = {"project": "eft", "name": name, "dir": str(folder), "run_id": run_id[:16], "resume": "allow"}
    chosen: dict[str, Any] = {key: os.environ.get(f"WANDB_{key.upper()}", value) for key, value in ours.items()}
    Path(chosen["dir"]).mkdir(parents=True, exist_ok=True)
    chosen["id"] = chosen.pop("run_id")
    try:
        # With the console off, W&B leaves our terminal alone.
        return wandb.init(**chosen, job_type=stage, reinit=reinit, settings=wandb.Settings(console="off"))
    except wandb.Error as error:
        raise UserError(f"cannot start a W&B run ({error}); set wandb=false or WANDB_MODE=offline") from None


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
