"""Who descends from whom in a run: its best lineage, and the break that a repair mended."""

from collections.abc import Iterator, Sequence

from eft.data.entries import Entry
from eft.records import label_of_change


class Ancestry:
    """Finds the attempt that gave each parent of one run."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self.entries = sorted(entries, key=Entry.in_time)
        self._by_id = {entry.id: entry for entry in self.entries if entry.id}
        # A copy of a program for another island has an id of its own, so it is known by its code alone.
        self._by_program: dict[int | None, Entry | None] = {None: None}
        for entry in self.entries:
            self._by_program.setdefault(entry.parent_program, None)  # such as the starting program
            self._by_program.setdefault(entry.child_program, entry)

    def ancestors(self, entry: Entry) -> Iterator[Entry]:
        """The attempt that gave its parent, then the one that gave that one's, as far as the log goes."""
        seen = {entry.key}
        while True:
            origin = self._by_id.get(entry.parent_id or "") or self._by_program[entry.parent_program]
            if origin is None or origin.key in seen:
                return
            seen.add(origin.key)
            yield origin
            entry = origin


def mark_best_lineage(run: Ancestry) -> None:
    """Mark the attempts that led to the run's highest score. There are none if nothing beat the start."""
    working = [entry for entry in run.entries if entry.child_score is not None]
    best = max(working, key=lambda entry: entry.child_score or 0.0, default=None)  # the earliest of equals
    if best is None or (best.gain is not None and best.gain <= 0):
        return
    lineage = {entry.id or entry.key for entry in (best, *run.ancestors(best))}
    for entry in run.entries:
        entry.on_best_lineage = (entry.id or entry.key) in lineage


def credit_repairs(run: Ancestry, min_improvement: float) -> None:
    """Judge each repair and the breaks before it as one step, from the last program that worked.

    Breaks that led to an improvement are then no negatives. A repair of a program that never worked stays Imp.
    """
    fruitful: set[str] = set()
    for repair in run.entries:
        if not repair.is_repair or repair.child_score is None:
            continue
        breaks = []
        for ancestor in run.ancestors(repair):
            breaks.append(ancestor)
            if ancestor.parent_score is not None:
                change = repair.child_score - ancestor.parent_score
                is_undoing = repair.child_program is not None and repair.child_program == ancestor.parent_program
                repair.parent_score = ancestor.parent_score
                repair.label = "nc" if is_undoing else label_of_change(change, min_improvement)
                if repair.outcome == "imp":
                    repair.outcome = repair.label
                if repair.label == "imp":
                    fruitful.update(each.key for each in breaks)
                break
    for entry in run.entries:
        if entry.key in fruitful:
            entry.can_be_negative = False
