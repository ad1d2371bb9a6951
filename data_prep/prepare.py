"""Search logs → labelled, filtered chat samples for SFT and KTO."""

import json
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

from pydantic import PositiveInt

from eft.cli import run_stage
from eft.config import UserPath, one_or_many
from eft.data.card import write_card
from eft.data.discovery import FoundLog, Source, discover
from eft.data.filters import REASONS
from eft.data.parallel import run_all
from eft.data.passages import passages_only_in
from eft.data.prepared import DROPPED, HELD_OUT_PASSAGES, SHARD_NUMBER, SUMMARY
from eft.data.rules import Rules
from eft.data.scan import Scan, scan
from eft.data.selection import Selection, select
from eft.data.shards import plan_shards, write_shard
from eft.data.summary import OUTCOMES, summarise
from eft.data.validation import split_off_validation
from eft.data.wording import rebuild_conversations, rename_variables
from eft.errors import UserError
from eft.identity import Identity, digest
from eft.machine import usable_cores
from eft.models.hub import is_hub_id
from eft.runs import (
    MANIFEST,
    Run,
    Upcoming,
    began_in_format_1,
    is_finished,
    open_run,
    read_json,
    write_json,
    write_text,
)
from eft.terminal import say, show_table

_REMEMBERED = 32  # transitions, by which the same logs are known after they have moved


class Config(Rules):
    sources: Annotated[list[Source], one_or_many]
    out: UserPath
    workers: PositiveInt | None

    def rules(self) -> Rules:
        """The rules alone. Workers are sent them, and cannot unpickle a script's class."""
        return Rules(**self.model_dump(include=set(Rules.model_fields)))


def main(config: Config) -> None:
    config = with_sorted_sources(config)
    rules = config.rules()
    logs = [found for source in config.sources for found in discover(source)]
    workers = config.workers or usable_cores()
    shards = [f"{stage}/*-{SHARD_NUMBER}.parquet" for stage in rules.outcomes]

    with (
        open_run(config.out, Identity.of("prepare", config, {})) as run,
        run.publishing(outdated=shards) as folder,
        TemporaryDirectory(dir=folder) as spills,
    ):
        jobs = [(log, Path(spills, str(n)), rules) for n, log in enumerate(logs)]
        scans = run_all("Reading logs", scan, jobs, workers)
        selection = select(scans, rules)
        refuse_other_logs(run, config, selection)
        if holds_these_logs_in_format_1(run, logs, selection):
            say(
                f"eft 0.1 prepared these logs in {config.out}, which stays as it is. "
                "For today's filters and columns, use a new out=."
            )
            return
        samples = selection.samples(rules)
        if rules.conversations:
            rebuild_conversations(selection.entries, samples, rules, Path(spills), workers)
        if rules.rename_variables:
            rename_variables(selection.entries, samples, rules.seed, Path(spills), workers)
        split_off_validation(selection.kept, rules)
        summary = summarise(selection, rules, config.sources, warnings(scans))
        refuse_empty(summary)

        jobs_to_write = [(folder, name, entries, rules.outcomes) for name, entries in plan_shards(samples)]
        run_all("Writing samples", write_shard, jobs_to_write, workers)
        write_dropped(folder / DROPPED, selection)
        if selection.named_held_out:
            write_json(folder / HELD_OUT_PASSAGES, held_out_passages(scans, selection, rules))
        write_json(folder / SUMMARY, summary)
        write_card(folder, summary, samples)
        run.manifest["inputs"] = {
            "logs": digest(sorted(each.content_hash for each in scans)),
            "some_transitions": [entry.key for entry in selection.entries[:_REMEMBERED]],
        }
    show_funnel(summary, config.out)


def check(config: Config, upcoming: Upcoming) -> bool:
    config = with_sorted_sources(config)
    finished = is_finished(config.out, Identity.of("prepare", config, {}))
    present = [source for source in config.sources if not upcoming.includes(source.path)]
    if not finished:
        present = [source for source in present if not is_hub_id(source.path)]  # looking at one would download it
    logs = [found for source in present for found in discover(source)]
    if not finished or present != config.sources:
        return False
    if began_in_format_1(config.out):  # it has no hash of the logs, and a training run may be resting on its samples
        return are_older(logs, config.out)
    recorded = read_json(config.out / MANIFEST)["inputs"]["logs"]
    return bool(recorded == digest(sorted(found.content_hash() for found in logs)))


def holds_these_logs_in_format_1(run: Run, logs: list[FoundLog], selection: Selection) -> bool:
    """Whether eft 0.1 prepared the same transitions in this folder.

    Today's filters would replace its samples with others, and a training run on them could then not resume.
    """
    if run.previous is None or not run.finished or run.previous["format"] != 1:
        return False
    skipped = ("no_prompt", "empty_reply")  # eft 0.1 did not count these as read
    read = [(entry.key, entry.label) for entry in selection.entries if entry.dropped not in skipped]
    if digest(read) == run.previous["inputs"]["transitions"]:
        return True
    # That hash covers the labels, and some logs get other labels today.
    return len(read) == read_json(run.folder / SUMMARY)["read"] and are_older(logs, run.folder)


def are_older(logs: list[FoundLog], out: Path) -> bool:
    """Whether no log has been written to since the data in `out` was prepared."""
    prepared_at = (out / MANIFEST).stat().st_mtime
    return all(path.stat().st_mtime <= prepared_at for found in logs for path in found.log.files)


def with_sorted_sources(config: Config) -> Config:
    if not config.sources:
        raise UserError("name the logs with 'sources=[A,B]', or use collection=finch")
    return config.model_copy(update={"sources": sorted(set(config.sources), key=Source.model_dump_json)})


def refuse_other_logs(run: Run, config: Config, selection: Selection) -> None:
    """Logs may move and grow. Logs from elsewhere that share nothing with the old ones must not replace their data."""
    if run.previous is None:
        return
    old_paths = [source["path"] for source in run.previous["config"]["sources"]]
    if run.previous["format"] == 1:  # it remembers no transitions
        related = {Path(path).name for path in old_paths} & {Path(source.path).name for source in config.sources}
    else:
        related = set(run.previous["inputs"]["some_transitions"]).intersection(entry.key for entry in selection.entries)
    if not related and old_paths != [source.path for source in config.sources]:
        raise UserError(
            f"{config.out} was made from other logs ({', '.join(old_paths)}); choose another out= or delete the folder"
        )


def warnings(scans: list[Scan]) -> list[str]:
    lines = {line for each in scans for line in each.warnings}
    with_prompts: dict[Path, set[str]] = defaultdict(set)
    for each in scans:
        with_prompts[each.run].update(entry.id for entry in each.entries if entry.dropped != "no_prompt")
    for each in scans:
        if each.advice_on_prompts and not with_prompts[each.run]:
            lines.add(f"{each.run} was logged without prompts, so it gives no samples; {each.advice_on_prompts}")
        elif unread := each.unread - with_prompts[each.run]:
            lines.add(f"{len(unread)} program(s) of {each.run} were saved without their prompts, and are not read")
    return sorted(lines)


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


def held_out_passages(scans: list[Scan], selection: Selection, rules: Rules) -> list[str]:
    """What training looks for in `chat_data`. A task's shortest prompt is mostly its statement and starting program."""

    def prompts_of(tasks: set[str]) -> set[str]:
        return {prompt for each in scans for task, prompt in each.shortest_prompts.items() if task in tasks}

    trained_on = {entry.task for entry in selection.samples(rules) if entry.split == "train"}
    return passages_only_in(prompts_of(set(selection.named_held_out)), prompts_of(trained_on))


def show_funnel(summary: dict[str, Any], out: Path) -> None:
    def labelled(counts: dict[str, int]) -> str:
        return ", ".join(f"{OUTCOMES[outcome]} {count}" for outcome, count in counts.items())

    dropped = [(f"  {name}", f"-{count}", REASONS[name]) for name, count in summary["dropped"].items() if count]
    samples = [
        (f"{stage.upper()} samples", splits["train"], f"and {splits['validation']} for validation")
        for stage, splits in summary["samples"].items()
    ]
    read = ("read", summary["read"], labelled(summary["labels"]))
    kept = ("kept", summary["kept"], f"{labelled(summary['kept_labels'])}; {len(summary['tasks'])} tasks")
    show_table(["", "count", ""], [read, *dropped, kept, *samples])
    if summary["conversations"]:
        say(f"Conversations: {summary['conversations']}, with {summary['turns']} of the samples as their turns.")
    if summary["choices"]["rename_variables"]:
        say(f"Renamed: the variables of {summary['renamed']} samples.")
    for row in summary["held_out"]:
        fate = "KEPT, so results on it are not held out" if row["kept"] else "left out"
        say(f"Held-out: {row['task']} is {row['matches']}; {fate}.")
    if tasks := summary["choices"]["held_out_tasks"]:
        say(f"Held out by name: {', '.join(tasks)}.")
    for row in summary["near_relatives"]:
        say(f"Near relative: {row['task']} resembles {row['matches']}; {row['kept']} kept.")
    for task, band in summary["noise"].items():
        say(f"Noise: a change of up to {band:.2%} in the score of {task} is taken for none.")
    for warning in summary["warnings"]:
        say(f"Warning: {warning}.")
    say(f"Wrote {out}")


if __name__ == "__main__":
    run_stage("prepare", Config, main)
