"""TTT-Discover's entropic advantage, which favours a group's best rollouts over its average one."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import brentq
from scipy.special import softmax, xlogy

from eft.records import Transition, failure_score

_KL_TARGET = np.log(2)
_MAX_BETA = 1e6


def rewards(group: Sequence[Transition]) -> list[float]:
    """The children's scores. One within the noise of its parent gets the parent's, and an invalid one ranks last."""
    scores: list[float | None] = []
    for transition in group:
        metrics = transition.parent_metrics if transition.outcome == "nc" else transition.child_metrics
        scores.append(None if transition.outcome == "invalid" else float(metrics["combined_score"]))
    invalid = failure_score(min((score for score in scores if score is not None), default=1.0))
    return [invalid if score is None else score for score in scores]


def adaptive_beta(group: Sequence[float]) -> float:
    """The β at which softmax(βr) is ln 2 away from uniform. Where half of the group ties for best, none is."""

    def excess(beta: float) -> float:
        weights = softmax(beta * (np.array(group) - max(group)))
        return float(xlogy(weights, weights * len(group)).sum() - _KL_TARGET)

    return float(brentq(excess, 0, _MAX_BETA, maxiter=1000)) if excess(_MAX_BETA) > 0 else _MAX_BETA


def entropic_advantages(group: Sequence[float], beta: float) -> list[float]:
    """Each rollout's weight exp(βr) over the mean of the others', less 1."""
    weights = np.exp(beta * (np.array(group) - max(group)))
    return list((weights / ((weights.sum() - weights) / (len(group) - 1)) - 1).tolist())
