"""Calls the evaluator of a task with a card. This file is sent into the sandbox, and imports nothing of ours."""

import importlib
import json
import os
import sys
from pathlib import Path
from typing import Any


def run(program: str, evaluator: str, shown: "list[str]") -> Any:
    """Link the task's files in beside the program, and return what the evaluator says of it."""
    path = Path(program).absolute()
    for source in map(Path, shown):
        if source.name != path.name:
            (path.parent / source.name).symlink_to(source)
    os.chdir(path.parent)
    sys.path[:0] = [str(path.parent / Path(evaluator).parent), str(path.parent)]
    result = importlib.import_module(Path(evaluator).stem).evaluate(str(path))
    metrics = dict(getattr(result, "metrics", result))
    artifacts = metrics.pop("artifacts", None) or getattr(result, "artifacts", None) or {}
    return json.loads(json.dumps([metrics, dict(artifacts)], default=_plain))


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)
