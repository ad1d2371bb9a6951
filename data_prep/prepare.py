"""Search logs → labelled, filtered chat samples for SFT and KTO."""

import json
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

from pydantic import PositiveInt

import eft.data
from eft.cli import run_stage
from eft.config import UserPath, one_or_many
from eft.data.discovery import Source, discover
from eft.data.filters import REASONS
from eft.data.parallel import run_all
from eft.data.prepared import DROPPED, SUMMARY
from eft.data.scan import Scan, scan
from eft.data.selection import Rules, Selection, select
from eft.data.shards import plan_shards, write_shard
from eft.data.summary import summarise
from eft.errors import UserError
from eft.identity import digest
from eft.pages import render
from eft.paths import usable_cores
from eft.records import Label
from eft.runs import open_run, write_json, write_text
from eft.terminal import say, show_table


class Config(Rules):
    sources: Annotated[list[Source], one_or_many]
    out: UserPath
    workers: PositiveInt | None


def main(config: Config) -> None:
    if not config.sources:
        raise UserError("name the logs with 'sources=[A,B]', or use collection=finch")
    sources = sorted(set(config.sources), key=Source.model_dump_json)
    logs = [found for source in sources for found in discover(source)]
    labels: dict[str, Sequence[Label]] = {"sft": config.sft_labels, "kto": ["imp", "reg"]}
    used = {label for wanted in labels.values() for label in wanted}
    workers = config.workers or usable_cores()
    settings = config.model_copy(update={"sources": sources}).model_dump(mode="json", exclude={"out", "workers"})

    with (
        open_run(config.out, "prepare", settings) as run,
        run.publishing() as folder,
        TemporaryDirectory(dir=folder) as spills,
    ):
        jobs = [(log, Path(spills, str(n)), config.min_improvement, used) for n, log in enumerate(logs)]
        scans = run_all("Reading logs", scan, jobs, workers)
        selection = select([entry for each in scans for entry in each.entries], config)
        summary = summarise(selection, labels, sources, warnings(scans))
        refuse_empty(summary)

        samples = [entry for entry in selection.kept if entry.label in used]
        run_all("Writing samples", write_shard, [(folder, *shard, labels) for shard in plan_shards(samples)], workers)
        write_dropped(folder / DROPPED, selection)
        write_json(folder / SUMMARY, summary)
        card = Path(eft.data.__file__).with_name("card.md.jinja")
        write_text(folder / "README.md", render(card, **summary, reasons=REASONS))
        run.manifest["inputs"] = {"transitions": digest([(entry.key, entry.label) for entry in selection.entries])}
    show_funnel(summary, config.out)


def warnings(scans: list[Scan]) -> list[str]:
    with_prompts = {each.run for each in scans if each.entries}
    promptless = {
        f"{each.run} was logged without prompts, so it gives no samples; set {each.setting_for_prompts}: true"
        for each in scans
        if each.setting_for_prompts and each.run not in with_prompts
    }
    return sorted(promptless.union(*(each.warnings for each in scans)))


def refuse_empty(summary: dict[str, Any]) -> None:
    if any(splits["train"] for splits in summary["samples"].values()):
        return
    dropped = [f"{count} {reason}" for reason, count in summary["dropped"].items() if count]
    details = [f"{summary['read']} transitions read", *dropped, f"{summary['kept_labels']['nc']} NC"]
    raise UserError("; ".join([f"no samples to write ({', '.join(details)})", *summary["warnings"][:1]]))


def write_dropped(path: Path, selection: Selection) -> None:
    rows = sorted((e.task, e.run, e.id, e.label, e.dropped) for e in selection.entries if e.dropped)
    keys = ("task", "run", "id", "label", "reason")
    write_text(path, "".join(json.dumps(dict(zip(keys, row, strict=True))) + "\n" for row in rows))


def show_funnel(summary: dict[str, Any], out: Path) -> None:
    def labelled(counts: dict[str, int]) -> str:
        return "Imp {imp}, NC {nc}, Reg {reg}, unscored {unscored}".format(**counts)

    dropped = [(f"  {name}", f"-{count}", REASONS[name]) for name, count in summary["dropped"].items() if count]
    samples = [
        (f"{stage.upper()} samples", splits["train"], f"and {splits['validation']} for validation")
        for stage, splits in summary["samples"].items()
    ]
    read = ("read", summary["read"], labelled(summary["labels"]))
    kept = ("kept", summary["kept"], f"{labelled(summary['kept_labels'])}; {len(summary['tasks'])} tasks")
    show_table(["", "count", ""], [read, *dropped, kept, *samples])
    for row in summary["held_out"]:
        fate = "KEPT, so results on it are not held out" if row["kept"] else "left out"
        say(f"Held-out: {row['task']} is {row['matches']}; {fate}.")
    for row in summary["near_relatives"]:
        say(f"Near relative: {row['task']} resembles {row['matches']}; {row['kept']} kept.")
    for warning in summary["warnings"]:
        say(f"Warning: {warning}.")
    say(f"Wrote {out}")


if __name__ == "__main__":
    run_stage("prepare", Config, main)
