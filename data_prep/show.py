"""Looks into a search or a probe, running or finished, or into a prepared folder: a sample, or the dropped rows."""

from itertools import chain, islice
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, field_validator
from rich.text import Text

from eft.cli import run_stage
from eft.config import Model, Settings, UserPath, one_or_many
from eft.data.filters import REASONS
from eft.data.prepared import Prepared
from eft.errors import UserError
from eft.probe import replies
from eft.runs import read_manifest
from eft.search.viewer import Part, show_attempt, show_attempts, show_run
from eft.terminal import console, printable, say, show_table


class Config(Settings):
    data: UserPath
    model: Model
    stage: Literal["sft", "kto"]
    task: str | None
    index: NonNegativeInt
    dropped: str | bool
    run: UserPath | None
    seed: NonNegativeInt | None
    prompt: str | None
    attempt: int | Literal["best"] | None
    parts: Annotated[list[Part], one_or_many, Field(min_length=1)]

    @field_validator("attempt", mode="before")
    @classmethod
    def _a_number_or_best(cls, attempt: object) -> object:
        if attempt not in (None, "best") and not (type(attempt) is int and attempt > 0):
            raise ValueError("give an attempt's number, from 1 on, or best")
        return attempt

    def without_effect(self) -> dict[str, str]:
        if self.run is None:
            return dict.fromkeys(("seed", "prompt", "attempt", "parts"), "it needs run=")
        keys = dict.fromkeys(
            ("data", "model", "stage", "index", "dropped"), "it is for prepared data, and not for run="
        )
        return keys if self.attempt else keys | {"parts": "it needs attempt="}


def main(config: Config) -> None:
    if config.run and (read_manifest(config.run) or {}).get("stage") == "probe":
        show_probe(config.run, config)
    elif config.run:
        show_search(config.run, config)
    elif config.dropped:
        show_dropped(Prepared.open(config.data), config)
    else:
        show_sample(Prepared.open(config.data), config)


def show_search(out: Path, config: Config) -> None:
    if config.prompt:
        raise UserError(f"prompt= is for the output of `eft probe`, which {out} is not")
    if config.attempt:
        show_attempt(out, config.task, config.seed, config.attempt, config.parts)
    elif config.task or config.seed is not None:
        show_attempts(out, config.task, config.seed)
    else:
        show_run(out)


def show_probe(out: Path, config: Config) -> None:
    if config.seed is not None:
        raise UserError(f"{out} is a probe, which has no seeds; set prompt= instead")
    if config.attempt:
        replies.show_reply(out, config.task, config.prompt, config.attempt, config.parts)
    elif config.task or config.prompt:
        replies.show_replies(out, config.task, config.prompt)
    else:
        replies.show_state(out)


def show_dropped(data: Prepared, config: Config) -> None:
    if config.dropped not in (True, *REASONS):
        raise UserError(f"dropped= takes true or one of {', '.join(REASONS)}")
    rows = [
        row for row in data.dropped() if config.dropped in (True, row["reason"]) and config.task in (None, row["task"])
    ]
    columns = ["reason", "label", "task", "id", "run"]
    show_table(columns, [[row[column] for column in columns] for row in rows])


def show_sample(data: Prepared, config: Config) -> None:
    rows = (row for row in chain.from_iterable(data.rows(config.stage, "train")) if config.task in (None, row["task"]))
    row = next(islice(rows, config.index, None), None)
    if row is None:
        of_task = f" of {config.task}" if config.task else ""
        raise UserError(f"there is no training sample at index={config.index}{of_task}")

    from eft.models.chat import load_tokenizer, split_sample
    from eft.models.weights import model_folder

    tokenizer = load_tokenizer(model_folder(config.model.weights, with_weights=False))
    prompt, supervised = split_sample(tokenizer, row)
    console().print(Text.assemble(printable(prompt), (f"⟦{printable(supervised)}⟧", "green")), soft_wrap=True)
    counts = [len(tokenizer.encode(text, add_special_tokens=False)) for text in (prompt, supervised)]
    say(f"{row['task']}: {counts[0]} tokens of prompt, and {counts[1]} ⟦supervised⟧ tokens.")


if __name__ == "__main__":
    run_stage("show", Config, main)
