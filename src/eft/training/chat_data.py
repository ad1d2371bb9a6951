"""Ordinary chats, mixed into SFT so that the model does not forget how to answer anything else."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow.parquet as pq
from datasets import concatenate_datasets
from pydantic import BaseModel

from eft.config import TrainingConfig
from eft.data.logs import MAX_RECORD_BYTES, blaming, open_log
from eft.data.passages import passages
from eft.data.prepared import Prepared
from eft.errors import UserError
from eft.identity import digest
from eft.tasks.held_out import RunRecogniser
from eft.training.preflight import digest_chat_data
from eft.training.samples import NO_TASK, Samples
from eft.training.tokenising import cached_tokens, tokens_key

_HELD_OUT = "held out"  # stands for the task of a chat that shows a held-out one
_VALIDATION_SHARE = 0.1  # of the chats, up to `validation_samples` replies


class _Message(BaseModel):
    role: Literal["system", "user", "assistant"]
    content: str
    reasoning_content: str | None = None


class _Chat(BaseModel):
    messages: list[_Message]


@dataclass(frozen=True)
class ChatMix:
    """The training samples with chats among them, and other chats to validate on."""

    train: Samples
    validation: Samples
    added: int  # replies
    held_out: int  # replies that were left out, because their chat shows a held-out task


def mix_in_chats(samples: Samples, data: Prepared, config: TrainingConfig, tokenizer: Any, max_length: int) -> ChatMix:
    """Add replies from `chat_data`, chat by chat in a seeded order, until they are `chat_share` of the samples."""
    path = config.chat_data
    assert path is not None
    key = tokens_key(digest_chat_data(path, data), tokenizer)
    dataset = cached_tokens(key, lambda: _replies(path, set(data.held_out_passages())), tokenizer)
    allowed = np.asarray(dataset.data.column("task")) == NO_TASK
    usable = Samples.whole_ones(dataset, key, allowed, max_length)
    chats = usable.by_conversation()
    chats = [chats[place] for place in np.random.default_rng(config.seed).permutation(len(chats))]

    aside = min(math.ceil(_VALIDATION_SHARE * len(chats)), config.validation_samples)
    validation = [row for chat in chats[:aside] for row in chat][: config.validation_samples]
    available = [row for chat in chats[aside:] for row in chat]
    needed = math.ceil(len(samples.rows) * config.chat_share / (1 - config.chat_share))
    if needed > len(available):
        raise UserError(
            f"chat_share={config.chat_share} needs {needed} replies, and {path} has {len(available)} that fit, besides "
            f"{len(validation)} for validation; lower chat_share or give more chats"
        )
    rows = samples.rows + [len(samples.dataset) + row for row in available[:needed]]
    train = Samples(concatenate_datasets([samples.dataset, dataset]), digest(samples.key, key), rows, samples.dropped)
    return ChatMix(train, replace(usable, rows=validation), needed, int((~allowed).sum()))


def _replies(path: Path, held_out_passages: set[str]) -> Iterator[list[dict[str, Any]]]:
    """For each chat, a row for each of the assistant's replies, in the form that `eft prepare` writes."""
    found = False
    for number, chat in enumerate(_chats(path)):
        task = _HELD_OUT if _shows_a_held_out_task(chat, held_out_passages) else NO_TASK
        prompt: list[dict[str, str]] = []
        rows = []
        for message in chat.messages:
            said = {"role": message.role, "content": message.content.encode(errors="replace").decode()}
            if message.role == "assistant" and prompt and prompt[-1]["role"] == "user":
                reasoning = (message.reasoning_content or "").encode(errors="replace").decode()
                rows.append(
                    {
                        "prompt": list(prompt),
                        "completion": [said | {"reasoning_content": reasoning}],
                        "task": task,
                        "chat_template_kwargs": {"enable_thinking": bool(reasoning)},
                        "conversation": f"chat {number}",
                    }
                )
            prompt.append(said)
        found = found or bool(rows)
        yield rows
    if not found:
        raise UserError(f"{path} has no chat in which the assistant answers a user")


def _chats(path: Path) -> Iterator[_Chat]:
    if path.suffix == ".parquet":
        with blaming(path):
            for batch in pq.ParquetFile(path).iter_batches(64):
                yield from map(_Chat.model_validate, batch.to_pylist())
        return
    with open_log(path) as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_RECORD_BYTES), b""), 1):
            if line.strip():
                with blaming(f"{path}, line {number}"):
                    yield _Chat.model_validate(json.loads(line))


def _shows_a_held_out_task(chat: _Chat, held_out_passages: set[str]) -> bool:
    """Whether it shows one of the paper's tasks, or quotes one that the data's `hold_out` named."""
    text = "\n".join(part for message in chat.messages for part in (message.reasoning_content, message.content) if part)
    if held_out_passages and not held_out_passages.isdisjoint(passages(text)):
        return True
    recogniser = RunRecogniser()
    recogniser.add("", (), b"", text.encode(errors="replace"))
    return any(match.held_out for match in recogniser.matches()[""])
