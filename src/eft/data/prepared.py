"""A prepared folder: its files, its summary, and subsets of its tasks."""

import json
import shlex
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from eft.data.where import Where
from eft.errors import UserError
from eft.identity import digest
from eft.runs import read_json, read_manifest

SUMMARY = "summary.json"
DROPPED = "dropped.jsonl"
HELD_OUT_PASSAGES = "held_out_passages.json"  # only where `hold_out` names a task
SHARD_NUMBER = "[0-9]" * 5  # as a pattern, which leaves out any file of the user's
DEFAULT_FOLDER = Path("outputs/data/finch")


@dataclass(frozen=True)
class Prepared:
    """The output folder of `eft prepare`, opened for reading."""

    folder: Path
    summary: Mapping[str, Any]

    @classmethod
    def open(cls, folder: Path, needs: str | None = None) -> "Prepared":
        """Open a finished folder. `needs` is a stage that it must have whole training samples for."""
        manifest = read_manifest(folder)
        if manifest is None or manifest["stage"] != "prepare" or not manifest["finished"]:
            quoted = shlex.quote(str(folder))
            raw = any(folder.glob("[!.]*")) and (manifest or {}).get("stage") != "prepare"
            own_logs = f"eft prepare sources={quoted} out=D" if raw else f"eft prepare 'sources=[RUNS]' out={quoted}"
            command = "eft prepare collection=finch" if folder == DEFAULT_FOLDER.absolute() else own_logs
            raise UserError(f"no prepared data in {folder}; run: {command}")
        prepared = cls(folder, read_json(folder / SUMMARY))
        if needs:
            prepared.files(needs, "train")
        return prepared

    def files(self, stage: str, split: str) -> list[Path]:
        files = sorted(self.folder.glob(f"{stage}/{split}-{SHARD_NUMBER}.parquet"))
        expected = self.summary["samples"][stage][split]
        try:
            found = sum(pq.read_metadata(path).num_rows for path in files)
        except ValueError:
            found = None
        if found != expected:
            raise UserError(f"{self.folder / stage} is damaged or incomplete; run `eft prepare` again")
        if not files and split == "train":
            raise UserError(f"{self.folder} has no {stage.upper()} samples; {SUMMARY} there says what was dropped")
        return files

    def rows(self, stage: str, split: str, batch_size: int = 64) -> Iterator[list[dict[str, Any]]]:
        for path in self.files(stage, split):
            yield from (batch.to_pylist() for batch in pq.ParquetFile(path).iter_batches(batch_size))

    def matching(self, expression: str, stage: str, split: str) -> list[bool]:
        """Whether each row meets a `where=` expression, in the order of `rows`."""
        where = Where.parse(expression)
        mask: list[bool] = []
        for path in self.files(stage, split):
            file = pq.ParquetFile(path)
            if missing := sorted(where.columns.difference(file.schema_arrow.names)):
                raise UserError(
                    f"where= uses {', '.join(missing)}, but {self.folder} was prepared by an earlier eft, whose rows "
                    "have only task; run `eft prepare` with a new out=, or train without where="
                )
            mask += map(where.holds, file.read(columns=sorted(where.columns)).to_pylist())
        return mask

    @property
    def choices(self) -> dict[str, Any]:
        """The settings that the data was prepared with. An earlier eft recorded none."""
        return dict(self.summary.get("choices", {}))

    def held_out_passages(self) -> list[str]:
        """The hashes by which text shows one of the tasks that `hold_out` named."""
        if not self.choices.get("held_out_tasks"):
            return []
        if not (self.folder / HELD_OUT_PASSAGES).is_file():
            raise UserError(
                f"{self.folder} lacks {HELD_OUT_PASSAGES}, so chats cannot be checked against its held-out tasks; "
                "run its `eft prepare` command again"
            )
        return list(read_json(self.folder / HELD_OUT_PASSAGES))

    def mostly_thinking(self) -> bool:
        """Whether at least half of the SFT samples have reasoning, so that a model trained on them thinks."""
        modes = pq.read_table(self.files("sft", "train"), columns=["chat_template_kwargs"]).flatten()[0].to_pylist()
        return bool(2 * sum(modes) >= len(modes))

    def dropped(self) -> Iterator[dict[str, Any]]:
        with (self.folder / DROPPED).open("rb") as file:
            yield from map(json.loads, file)

    def training_tasks(self, count: int | None, seed: int) -> list[str]:
        """All the tasks, or `count` of those with SFT samples, so that both stages see the same subset."""
        tasks = self.summary["tasks"]
        if count is None:
            return [name for name, task in tasks.items() if task["sft"]["train"] or task["kto"]["train"]]
        order = stratified_order({name: task["domain"] for name, task in tasks.items() if task["sft"]["train"]}, seed)
        if count > len(order):
            raise UserError(f"num_tasks={count}, but {self.folder} has only {len(order)} training tasks")
        return sorted(order[:count])

    def held_out_among(self, tasks: Sequence[str]) -> list[str]:
        return sorted({row["matches"] for row in self.summary["held_out"] if row["kept"] and row["task"] in tasks})


def stratified_order(domains: Mapping[str, str], seed: int) -> list[str]:
    """The tasks in a seeded order whose every prefix holds each domain in proportion. So subsets nest."""
    members = defaultdict(list)
    for task in sorted(domains, key=lambda task: digest(seed, task)):
        members[domains[task]].append(task)
    places = {task: (rank + 0.5) / len(tasks) for tasks in members.values() for rank, task in enumerate(tasks)}
    return sorted(places, key=lambda task: (places[task], digest(seed, task)))
