"""Looks into a prepared folder: one sample as the model will see it, or the rows that were dropped."""

from itertools import chain, islice
from typing import Literal

from pydantic import NonNegativeInt
from rich.text import Text

from eft.cli import run_stage
from eft.config import Model, Settings, UserPath
from eft.data.filters import REASONS
from eft.data.prepared import Prepared
from eft.errors import UserError
from eft.terminal import console, printable, say, show_table


class Config(Settings):
    data: UserPath
    model: Model
    stage: Literal["sft", "kto"]
    task: str | None
    index: NonNegativeInt
    dropped: str | bool


def main(config: Config) -> None:
    data = Prepared.open(config.data)
    show_dropped(data, config) if config.dropped else show_sample(data, config)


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
