"""The reward of `eft rl`: a child's gain over its parent, on a scale that tasks share."""

from collections.abc import Sequence

from eft.config.rl import RewardSettings
from eft.edits import same_program
from eft.records import Transition


def gain_reward(transition: Transition, typical_gain: float | None, settings: RewardSettings) -> float:
    """Between 0 and 1 for an Imp, and 1/2 for one of its task's `typical_gain`.

    Only differences of scores count, so a task's unit and zero do not, and no gain is worth more than 1. Where the
    task has no typical gain, every change is taken as typical.
    """
    if transition.outcome == "invalid":
        return -settings.invalid
    assert transition.parent_code is not None
    assert transition.child_code is not None
    if same_program(transition.parent_code, transition.child_code):
        return -settings.regression  # or else, where most edits fail, the model would learn to make none
    if transition.outcome == "nc" or not transition.delta:
        return 0.0
    size = 1 / (1 + typical_gain / abs(transition.delta)) if typical_gain else 0.5
    return size if transition.delta > 0 else -settings.regression * size


def centred_advantages(group: Sequence[float]) -> list[float]:
    """Each reward less the mean of the others. Dividing by the group's spread would undo the shared scale."""
    total = sum(group)
    return [reward - (total - reward) / (len(group) - 1) for reward in group]
