"""Which of the kept rows go to validation."""

from collections.abc import Sequence

from eft.data.entries import Entry, by_conversation
from eft.data.rules import Rules
from eft.errors import UserError
from eft.identity import digest

_DEFAULT_SHARE = 0.043  # as in conf/prepare.yaml
_MIN_TASKS_TO_SPLIT = 20
_MIN_SAMPLES_TO_SPLIT = 200


def split_off_validation(kept: Sequence[Entry], rules: Rules) -> None:
    """Hold out whole tasks where there are enough of them, else single samples and whole conversations.

    With few samples, the default share holds out none, and any other at least one.
    """
    share = rules.validation_share
    samples = [entry for entry in kept if entry.outcome in rules.sft_labels]
    tasks = sorted({entry.task for entry in samples}, key=lambda task: digest(rules.seed, "validation", task))
    validation: list[Entry] = []
    if len(tasks) >= _MIN_TASKS_TO_SPLIT and share:
        chosen = set(tasks[: _some_but_not_all(share, len(tasks))])
        validation = [entry for entry in kept if entry.task in chosen]
    elif share and (len(samples) >= _MIN_SAMPLES_TO_SPLIT or share != _DEFAULT_SHARE):
        # A conversation takes the place of its first turn, so that a long one is no likelier to be chosen.
        place = {entry.key: number for number, entry in enumerate(kept)}
        units = sorted(by_conversation(kept), key=lambda turns: place[min(turns, key=Entry.in_time).key])
        for_sft = [turns for turns in units if any(entry.outcome in rules.sft_labels for entry in turns)]
        others = [turns for turns in units if all(entry.outcome not in rules.sft_labels for entry in turns)]
        if len(for_sft) < 2 and share != _DEFAULT_SHARE:
            raise UserError(f"validation_share={share} needs at least two SFT samples or conversations; set it to 0")
        if len(samples) >= _MIN_SAMPLES_TO_SPLIT and len(units) == len(kept):
            held = units[: int(share * len(units))]
        else:
            held = for_sft[: _some_but_not_all(share, len(for_sft))] + others[: int(share * len(others))]
        validation = [entry for turns in held for entry in turns]
    for entry in validation:
        entry.split = "validation"


def _some_but_not_all(share: float, count: int) -> int:
    return min(max(round(share * count), 1), count - 1)
