"""`eft prepare` against the plain `datasets` script that gives the same samples.

python -m benchmarks.prepare
"""

import argparse
import json
import os
import random
import shutil
import sys
import sysconfig
import tempfile
from pathlib import Path
from statistics import median
from typing import Any

import pyarrow.parquet as pq
import xxhash

from benchmarks import finch_like, measure
from eft.lengths import BYTES_PER_TOKEN
from eft.machine import usable_cores

_ROWS_PER_FILE = 2500
_LEAKED = ("circle_packing", "ahc039")


def generate(folder: Path, first_file: int, rows: int) -> None:
    """Text is cut at random from the standard library's source, so it compresses as code does."""
    sources = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    corpus = "".join(path.read_text(errors="replace") for path in sources).encode("ascii", "ignore").decode()
    corpus = corpus.replace("```", "")
    for number in range(first_file, max(rows // _ROWS_PER_FILE, 1)):
        stream = random.Random(number)
        table = []

        def text(tokens: float, stream: random.Random = stream) -> str:
            start = stream.randrange(len(corpus) - 200_000)
            return corpus[start : start + int(tokens * BYTES_PER_TOKEN)]

        for row, (prompt, reply) in enumerate(finch_like.lengths(min(rows, _ROWS_PER_FILE), number)):
            run = number * _ROWS_PER_FILE // 100 + row // 100
            task = _LEAKED[run % 2] if run % 80 < 2 else f"task_{run % 440}"
            # Real prompts and reasoning are not all ASCII, which makes them slower to decode.
            texts = [
                f"Improve {task}.",
                f"{run} → {row} {text(prompt)}",
                f"≈ {text(0.75 * reply)}",
                f"{text(0.25 * reply)}.",
            ]
            child = stream.choices([2, 1, 0.5], [39.4, 19.2, 41.3])[0]  # the paper's shares
            table.append(finch_like.row(task, f"run-{run}", row, [*texts, text(1500), text(1500)], (1, child)))
        finch_like.write(folder / f"train-{number:05}.parquet", table)


def with_datasets(source: str, out: str) -> None:
    """What a researcher would write, on all cores. It checks less than `eft prepare` does."""
    from datasets import load_dataset

    def delta(row: dict[str, Any]) -> Any:
        return json.loads(row["child_metrics"])["combined_score"] - json.loads(row["parent_metrics"])["combined_score"]

    def sample(row: dict[str, Any]) -> dict[str, Any]:
        reply = {"role": "assistant", "content": row["response"].strip(), "reasoning_content": row["reasoning"].strip()}
        prompt = [{"role": "system", "content": row["system_prompt"]}, {"role": "user", "content": row["user_prompt"]}]
        return {"prompt": prompt, "completion": [reply], "task": row["task"], "label": delta(row) > 0}

    cores = usable_cores()
    rows = load_dataset(
        "parquet", data_files=f"{source}/*.parquet", split="train", num_proc=cores, cache_dir=f"{out}/cache"
    )
    rows = rows.filter(
        lambda row: row["task"] not in _LEAKED and row["parent_code"] != row["child_code"] and delta(row) != 0,
        num_proc=cores,
    )
    kto = rows.map(sample, remove_columns=rows.column_names, num_proc=cores)
    kto.to_parquet(f"{out}/kto/train.parquet")
    kto.filter(lambda label: label, input_columns="label").remove_columns("label").to_parquet(
        f"{out}/sft/train.parquet"
    )


def fingerprint(folder: Path) -> list[list[int]]:
    def hashes(stage: str) -> list[int]:
        batches = (
            batch for path in folder.glob(f"{stage}/*.parquet") for batch in pq.ParquetFile(path).iter_batches(64)
        )
        rows = (row for batch in batches for row in batch.to_pylist())
        return sorted(
            xxhash.xxh3_64_intdigest(repr((row["prompt"], row["completion"], row.get("label"))).encode())
            for row in rows
        )

    return [hashes("sft"), hashes("kto")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", type=int, default=[20_000, 200_000], help="200,000 takes 60 GB of disk")
    parser.add_argument("--repeats", type=int, default=3, help="on the first size")
    options = parser.parse_args()
    print(
        measure.machine(), "\n| Rows | Contender | Seconds, median (range) | Rows/s | Peak GB |\n|---|---|---|---|---|"
    )
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, "source")
        out = Path(scratch, "out")
        samples = []
        commands = {
            "eft prepare": ["-m", "eft", "prepare", f"sources={source}", f"out={out}"],
            "datasets": ["-c", f"from benchmarks.prepare import with_datasets; with_datasets('{source}', '{out}')"],
        }
        for rows in sorted(options.rows):
            generate(source, len(list(source.glob("*"))), rows)
            first = rows == min(options.rows)
            for name, command in commands.items():
                runs = []
                for _ in range(options.repeats if first else 1):
                    shutil.rmtree(out, ignore_errors=True)
                    os.sync()  # so that no run pays for the writes of the one before
                    runs.append(measure.run([sys.executable, *command]))
                samples += [fingerprint(out)] if first else []
                seconds, peaks = zip(*runs, strict=True)
                cells = f"{measure.spread(seconds, '.1f')} | {rows / median(seconds):,.0f} | {max(peaks):.2f}"
                print(f"| {rows:,} | {name} | {cells} |", flush=True)
            if samples[0] != samples[1]:
                raise SystemExit("the two gave different samples")


if __name__ == "__main__":
    main()
