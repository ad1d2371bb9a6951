"""Generated rows with the Finch Collection's 25 columns and the paper's lengths."""

import json
import math
import random
from collections.abc import Sequence
from pathlib import Path
from statistics import NormalDist
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from eft.lengths import PAPER_PROMPT_TOKENS, PAPER_REPLY_TOKENS

MAX_TOKENS = 32768
SIGMA = 0.5  # of the logarithm; our assumption


def lengths(count: int, seed: int, divisor: float = 1) -> list[tuple[int, int]]:
    """Prompt and reply lengths in tokens, at evenly spaced quantiles so that even a few are typical."""
    factors = [math.exp(NormalDist(-(SIGMA**2) / 2, SIGMA).inv_cdf((n + 0.5) / count)) for n in range(count)]
    stream = random.Random(seed)
    pairs = zip(stream.sample(factors, count), stream.sample(factors, count), strict=True)
    drawn = [(PAPER_PROMPT_TOKENS * a, PAPER_REPLY_TOKENS * b) for a, b in pairs]
    scales = [min(MAX_TOKENS / (prompt + reply), 1) / divisor for prompt, reply in drawn]
    return [(int(prompt * scale), int(reply * scale)) for (prompt, reply), scale in zip(drawn, scales, strict=True)]


def row(task: str, run: str, number: int, texts: Sequence[str], scores: Sequence[float]) -> dict[str, Any]:
    """`texts` are the system prompt, user prompt, reasoning, response, parent and child."""
    system, user, reasoning, response, parent, child = texts
    delta = scores[1] - scores[0]
    turns = {"system": system, "user": user, "assistant": f"<think>\n{reasoning}\n</think>\n\n{response}"}
    prompts = {"system": system, "user": user, "reasoning": reasoning, "response": response}
    return {
        "domain": f"domain {len(task) % 3}",
        "task": task,
        "trajectory": [{"content": content, "role": role} for role, content in turns.items()],
        "improvement_label": "regressed" if delta < 0 else "other",
        "improvement_delta": json.dumps({"combined_score": delta}),
        "global_uid": run,
        "instance_uid": f"{run}-{number}",
        "iteration": number,
        "island_id": number % 5,
        "generation": 1,
        "parent_id": f"{run}-parent",
        "child_id": f"{run}-{number}",
        "parent_metrics": json.dumps({"combined_score": scores[0]}),
        "child_metrics": json.dumps({"combined_score": scores[1]}),
        "parent_code": parent,
        "child_code": child,
        "metadata": "{}",
        "system_prompt": system,
        "user_prompt": user,
        "reasoning": reasoning or None,
        "response": response,
        **{f"{part}_token_length": len(text) // 4 for part, text in prompts.items()},
    }


def write(path: Path, rows: Sequence[dict[str, Any]]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows), path)
