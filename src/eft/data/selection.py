"""The decisions that need every transition: copies, held-out runs, balance and the validation split.

Every tie is broken by content, so the order of the inputs never matters.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from eft.config import Settings, one_or_many
from eft.data.noise import noise_band
from eft.data.scan import Entry, Scan
from eft.errors import UserError
from eft.identity import digest
from eft.records import Label
from eft.tasks.held_out import Match

_DEFAULT_VALIDATION_SHARE = 0.043  # as in conf/prepare.yaml
_MIN_TASKS_TO_SPLIT = 20
_MIN_SAMPLES_TO_SPLIT = 200


class Rules(Settings):
    """The settings that decide which rows are kept."""

    sft_labels: Annotated[list[Literal["imp", "nc", "reg"]], one_or_many, Field(min_length=1)]
    min_improvement: NonNegativeFloat
    allow_held_out: bool
    one_run_per_task: bool
    max_per_task: PositiveInt | None
    max_per_domain: PositiveInt | None
    validation_share: Annotated[float, Field(ge=0, lt=1)]
    seed: NonNegativeInt

    @property
    def labels(self) -> dict[str, Sequence[Label]]:
        """The labels that each stage trains on."""
        return {"sft": self.sft_labels, "kto": ["imp", "reg"]}

    @property
    def used_labels(self) -> set[Label]:
        return {label for labels in self.labels.values() for label in labels}


@dataclass(frozen=True)
class Selection:
    """The rows that were kept, and what was learned in choosing them."""

    entries: list[Entry]  # one per distinct transition, in an order that is as good as shuffled
    matches: dict[str, set[Match]]  # by run
    noise: dict[str, float]  # by task, where there is any: the relative change in score that it explains

    @property
    def kept(self) -> list[Entry]:
        return _kept(self.entries)


def select(scans: Sequence[Scan], rules: Rules) -> Selection:
    scanned = _without_promptless_copies([entry for scan in scans for entry in scan.entries])
    matches: dict[str, set[Match]] = defaultdict(set)
    for scan in scans:
        for run, found in scan.matches.items():
            matches[run].update(found)
    # One prompt that shows a held-out task condemns its whole run, and every copy of that run's samples.
    held_out = {entry.content for entry in scanned if any(match.held_out for match in matches[entry.run])}

    def preference(entry: Entry) -> tuple[object, ...]:
        matched = any(match.held_out for match in matches[entry.run])
        where = entry.task, entry.domain, entry.run, entry.source, entry.scaffold
        return not matched, not entry.has_programs, entry.dropped is None, entry.label, where, str(entry.scores)

    by_key = group(scanned, lambda entry: entry.key).values()
    entries = [copies[0] if len(copies) == 1 else min(copies, key=preference) for copies in by_key]
    entries.sort(key=lambda entry: digest(rules.seed, entry.key))
    noise = _drop_noise(entries)
    if not rules.allow_held_out:
        _drop((entry for entry in entries if entry.content in held_out), "held_out_task")
    if rules.one_run_per_task:
        for task in group(_kept(entries), lambda entry: entry.task).values():
            longest = Counter(entry.run for entry in task).most_common(1)[0][0]
            _drop((entry for entry in task if entry.run != longest), "other_run")
    _cap(group(_kept(entries), lambda entry: entry.content).values(), 1, "duplicate")
    used_labels = rules.used_labels
    samples = [entry for entry in entries if entry.label in used_labels]
    _cap(group(_kept(samples), lambda entry: entry.task).values(), rules.max_per_task, "task_cap")
    domains = group(_kept(samples), lambda entry: entry.domain).values()
    _cap(map(_tasks_in_turn, domains), rules.max_per_domain, "domain_cap")
    _split(_kept(entries), rules)
    return Selection(entries, matches, noise)


def _without_promptless_copies(entries: list[Entry]) -> list[Entry]:
    """Leave out a row without a prompt if the same run has it with one, as beside a trace or an export."""
    promptless = {(entry.id_scope, entry.id) for entry in entries if entry.dropped == "no_prompt" and entry.id}
    copied = promptless.intersection((entry.id_scope, entry.id) for entry in entries if entry.dropped != "no_prompt")
    return [entry for entry in entries if entry.dropped != "no_prompt" or (entry.id_scope, entry.id) not in copied]


def _drop_noise(entries: list[Entry]) -> dict[str, float]:
    """Drop the Imp and Reg rows whose change is within their task's noise, and return that noise by task."""
    bands = {}
    for task, members in sorted(group(entries, lambda entry: entry.task).items()):
        band = noise_band((entry.run, entry.scores) for entry in members if entry.scores)
        if band:
            bands[task] = band
            labelled = (entry for entry in _kept(members) if entry.label in ("imp", "reg"))
            _drop((entry for entry in labelled if entry.scores and entry.scores.change <= band), "within_noise")
    return bands


def group(entries: Iterable[Entry], key: Callable[[Entry], str]) -> dict[str, list[Entry]]:
    groups = defaultdict(list)
    for entry in entries:
        groups[key(entry)].append(entry)
    return groups


def _kept(entries: list[Entry]) -> list[Entry]:
    return [entry for entry in entries if entry.dropped is None]


def _drop(entries: Iterable[Entry], reason: str) -> None:
    for entry in entries:
        entry.dropped = reason


def _cap(groups: Iterable[list[Entry]], limit: int | None, reason: str) -> None:
    if limit is not None:
        _drop((entry for entries in groups for entry in entries[limit:]), reason)


def _tasks_in_turn(entries: list[Entry]) -> list[Entry]:
    """One from each task, then a second from each, so that a cap takes from the largest tasks."""
    tasks = group(entries, lambda entry: entry.task).values()
    ranked = [(rank, entry) for task in tasks for rank, entry in enumerate(task)]
    return [entry for _, entry in sorted(ranked, key=lambda pair: pair[0])]


def _split(kept: list[Entry], rules: Rules) -> None:
    """Hold out whole tasks where there are enough of them, else single samples.

    With few samples, the default share holds out none, and any other at least one.
    """
    samples = [entry for entry in kept if entry.label in rules.sft_labels]
    tasks = sorted({entry.task for entry in samples}, key=lambda task: digest(rules.seed, "validation", task))
    validation: list[Entry] = []
    if len(tasks) >= _MIN_TASKS_TO_SPLIT and rules.validation_share:
        chosen = set(tasks[: min(max(round(rules.validation_share * len(tasks)), 1), len(tasks) - 1)])
        validation = [entry for entry in kept if entry.task in chosen]
    elif len(samples) >= _MIN_SAMPLES_TO_SPLIT:
        validation = kept[: int(rules.validation_share * len(kept))]
    elif rules.validation_share not in (0, _DEFAULT_VALIDATION_SHARE):
        if len(samples) < 2:
            raise UserError(f"validation_share={rules.validation_share} needs at least two SFT samples; set it to 0")
        others = [entry for entry in kept if entry.label not in rules.sft_labels]
        count = min(max(round(rules.validation_share * len(samples)), 1), len(samples) - 1)
        validation = samples[:count] + others[: int(rules.validation_share * len(others))]
    for entry in validation:
        entry.split = "validation"
