"""`eft.transitions` and `eft.results`: a stage's output as a pandas frame."""

import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd

from eft.data.discovery import Source, discover, formats
from eft.data.prepared import Prepared
from eft.data.scan import scored_as_asked
from eft.data.where import COLUMNS
from eft.errors import UserError
from eft.probe.outcomes import PROBE_FILE, ProbeFile
from eft.prompts import normalise
from eft.records import Transition, is_broken, score
from eft.runs import read_manifest
from eft.search.results import RESULTS, AttemptCounts, ResultsFile


def transitions(
    folder: str | os.PathLike[str], metric: str | None = None, direction: str | None = None
) -> pd.DataFrame:
    """A row for each attempt in any logs that `eft prepare` reads, or for each sample in prepared data.

    `metric` and `direction` name the score of a log that has no `combined_score`.
    """
    path = Path(folder).expanduser()
    if path.is_dir() and (read_manifest(path) or {}).get("stage") == "prepare":
        return pd.DataFrame(_samples(Prepared.open(path)))
    if (metric, direction) != (None, None) and (metric is None or direction not in ("maximize", "minimize")):
        raise UserError("metric and direction go together; set both, with direction maximize or minimize")
    source = Source.model_validate({"path": os.fspath(folder), "metric": metric, "direction": direction})
    rows: dict[tuple[str, str, object], dict[str, Any]] = {}
    for found in discover(source):
        for transition in formats()[found.log.format].read(found.log):
            # A run's trace, checkpoints and export hold the same attempts.
            key = (found.log.id_scope(transition), transition.id, None if transition.id else len(rows))
            if transition.user or key not in rows:
                rows[key] = _attempt(scored_as_asked(transition, found.objective))
    return pd.DataFrame(rows.values())


def _attempt(transition: Transition) -> dict[str, Any]:
    reply = normalise(transition.reply)
    parent = transition.parent_metrics
    child = transition.child_metrics
    return {
        "task": transition.task,
        "run": transition.run,
        "id": transition.id,
        "parent_id": transition.parent_id,
        "iteration": transition.iteration,
        "label": transition.outcome,
        "parent_score": None if is_broken(parent) else score(parent),
        "child_score": None if is_broken(child) else score(child),
        "error": transition.error or (child.get("error") if is_broken(child) else None),
        "system": transition.system,
        "user": transition.user,
        "reasoning": reply.reasoning,
        "reply": reply.content,
        "parent_code": transition.parent_code,
        "child_code": transition.child_code,
        "prompt_tokens": reply.prompt_tokens,
        "completion_tokens": reply.completion_tokens,
    }


def _samples(data: Prepared) -> Iterator[dict[str, Any]]:
    """KTO's samples, with the columns of `where=`. SFT's are among them, unless it was given NC ones."""
    for split, count in data.summary["samples"]["kto"].items():
        for batch in data.rows("kto", split) if count else ():
            for row in batch:
                turns = {turn["role"]: turn["content"] for turn in row["prompt"]}
                (completion,) = row["completion"]
                yield {
                    "task": row["task"],
                    "split": split,
                    "label": row.get("outcome") or ("imp" if row["label"] else "reg"),  # eft 0.1 wrote no outcome
                    "system": turns.get("system", ""),
                    "user": turns["user"],
                    "reasoning": completion["reasoning_content"],
                    "reply": completion["content"],
                    **{name: row[name] for name in COLUMNS if name in row},
                }


def results(folder: str | os.PathLike[str]) -> pd.DataFrame:
    """A row for each task and seed of a finished search, each reply of a probe, or each logged step of a training."""
    path = Path(folder).expanduser()
    manifest = read_manifest(path) or {}
    if manifest.get("stage") == "probe":
        return pd.DataFrame(_probe_replies(path, manifest))
    if manifest.get("stage") in ("sft", "kto", "rl") and (path / "metrics.jsonl").exists():
        whole_lines = (path / "metrics.jsonl").read_text().split("\n")[:-1]  # it may be being written
        return pd.DataFrame(map(json.loads, whole_lines))
    if not (manifest.get("finished") and (path / RESULTS).exists()):
        raise UserError(f"{path} holds neither a finished search, nor a probe, nor the steps of a training run")
    saved = ResultsFile.read(path)
    rows = []
    for result in saved.results:
        row = {"model": saved.model.name, **asdict(result), "maximize": saved.tasks[result.task].maximize}
        del row["outcomes"]
        rows.append(row | asdict(result.outcomes or AttemptCounts()))
    return pd.DataFrame(rows)


def _probe_replies(folder: Path, manifest: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """A probe of checkpoints has a probe of each inside it."""
    of_checkpoints = manifest["finished"] and "checkpoints" in manifest["inputs"]
    for part in sorted(path.parent for path in folder.glob(f"*/{PROBE_FILE}")) if of_checkpoints else [folder]:
        saved = ProbeFile.read(part)
        who = {"model": saved.model.name} | ({"checkpoint": part.name} if of_checkpoints else {})
        for prompt in saved.prompts:
            asked = {"task": prompt.task, "prompt": prompt.prompt, "stage": prompt.stage, "room": prompt.room}
            for sample, reply in enumerate(prompt.replies, 1):
                yield who | asked | {"sample": sample} | asdict(reply)
