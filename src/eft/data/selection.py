"""The decisions that need every transition: copies, lineages, held-out runs, quality and balance.

Every tie is broken by content, so the order of the inputs never matters.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from eft.data.entries import Entry, group
from eft.data.lineage import Ancestry, credit_repairs, mark_best_lineage
from eft.data.noise import noise_band
from eft.data.rules import Rules
from eft.data.scan import Scan
from eft.errors import UserError
from eft.identity import digest
from eft.interleaving import in_turn
from eft.tasks.held_out import Match, is_named


@dataclass(frozen=True)
class Selection:
    """The rows that were kept, and what was learned in choosing them."""

    entries: list[Entry]  # one per distinct transition, in an order that is as good as shuffled
    matches: dict[str, set[Match]]  # by run
    noise: dict[str, float]  # by task, where there is any: the relative change in score that it explains
    named_held_out: list[str]  # the tasks that `hold_out` matched

    @property
    def kept(self) -> list[Entry]:
        return _kept(self.entries)

    def samples(self, rules: Rules) -> list[Entry]:
        """The kept rows that a stage trains on."""
        used_outcomes = rules.used_outcomes
        return [entry for entry in self.kept if entry.outcome in used_outcomes]


def select(scans: Sequence[Scan], rules: Rules) -> Selection:
    scanned = _without_promptless_copies([entry for scan in scans for entry in scan.entries])
    _trace_runs(scanned, rules)
    matches: dict[str, set[Match]] = defaultdict(set)
    for scan in scans:
        for run, found in scan.matches.items():
            matches[run].update(found)
    # One prompt that shows a held-out task condemns its whole run, and every copy of that run's samples.
    held_out = {entry.content for entry in scanned if any(match.held_out for match in matches[entry.run])}
    named_tasks = _named_tasks({entry.task for entry in scanned}, rules.hold_out)
    named = {entry.content for entry in scanned if entry.task in named_tasks}

    def preference(entry: Entry) -> tuple[object, ...]:
        matched = any(match.held_out for match in matches[entry.run])
        where = entry.task, entry.domain, entry.run, entry.source, entry.scaffold
        return not matched, not entry.has_programs, entry.dropped is None, entry.label, where, str(entry.scores)

    by_key = group(scanned, lambda entry: entry.key).values()
    entries = [copies[0] if len(copies) == 1 else min(copies, key=preference) for copies in by_key]
    entries.sort(key=lambda entry: digest(rules.seed, entry.key))
    used_outcomes = rules.used_outcomes
    for entry in entries:
        if entry.can_be_negative and entry.outcome in used_outcomes:
            entry.dropped = None
    noise = _drop_noise(entries)
    _drop((entry for entry in entries if entry.content in named), "named_held_out")
    if not rules.allow_held_out:
        _drop((entry for entry in entries if entry.content in held_out), "held_out_task")
    if rules.one_run_per_task:
        for task in group(_kept(entries), lambda entry: entry.task).values():
            longest = Counter(entry.run for entry in task).most_common(1)[0][0]
            _drop((entry for entry in task if entry.run != longest), "other_run")
    _rank(entries)
    improved = (entry for entry in _kept(entries) if entry.outcome == "imp")
    _drop((entry for entry in improved if (entry.quality or 0) < rules.min_quality), "below_floor")
    _cap(group(_kept(entries), lambda entry: entry.content).values(), 1, "duplicate")
    samples = [entry for entry in entries if entry.outcome in used_outcomes]
    _cap(group(_kept(samples), lambda entry: entry.task).values(), rules.max_per_task, "task_cap")
    domains = group(_kept(samples), lambda entry: entry.domain).values()
    _cap(map(_tasks_in_turn, domains), rules.max_per_domain, "domain_cap")
    return Selection(entries, matches, noise, sorted(named_tasks))


def _trace_runs(scanned: list[Entry], rules: Rules) -> None:
    """Follow the lineages of each run, and number the runs that would share a name."""
    runs = group(scanned, lambda entry: entry.run).values()
    by_name = defaultdict(list)
    for run in runs:
        ancestry = Ancestry(run)
        mark_best_lineage(ancestry)
        if rules.credit_repairs:
            credit_repairs(ancestry, rules.min_improvement)
        by_name[run[0].run_name].append(run)
    for name, namesakes in by_name.items():
        namesakes.sort(key=lambda run: (sorted(entry.key for entry in run), run[0].run))
        for number, run in enumerate(namesakes[1:], 2):
            for entry in run:
                entry.run_name = f"{name}#{number}"


def _named_tasks(tasks: set[str], patterns: Sequence[str]) -> set[str]:
    """The tasks that match. A misspelt name would let its task into training, so each must match one."""
    for pattern in patterns:
        if not any(is_named(task, [pattern]) for task in tasks):
            closest = get_close_matches(pattern, tasks, n=5, cutoff=0)
            raise UserError(f"hold_out: no task in the logs matches {pattern}; the closest are {', '.join(closest)}")
    return {task for task in tasks if is_named(task, patterns)}


def _rank(entries: list[Entry]) -> None:
    """Give each working child its quality within its task."""
    for members in group(entries, lambda entry: entry.task).values():
        scores = sorted(entry.child_score for entry in members if entry.child_score is not None)
        for entry in members:
            if entry.child_score is not None:
                entry.quality = bisect_right(scores, entry.child_score) / len(scores)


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
            labelled = (entry for entry in _kept(members) if entry.outcome in ("imp", "reg"))
            _drop((entry for entry in labelled if entry.scores and entry.scores.change <= band), "within_noise")
    return bands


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
    return in_turn(group(entries, lambda entry: entry.task).values())
