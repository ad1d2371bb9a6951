from typing import Any

import numpy as np

from eft.tasks.checks import floats, require


def verify(answer: Any, n: int) -> float:
    nodes = np.sort(floats(answer, (n,), "the nodes"))
    require(np.abs(nodes).max() <= 1, "the nodes must lie in [-1, 1]")
    require(np.diff(nodes).min() > 0, "the nodes must be distinct")
    # The Lebesgue function has one peak between neighbouring nodes, so sample every gap finely.
    edges = np.r_[-1, nodes, 1]
    x = np.linspace(edges[:-1], edges[1:], 501).reshape(-1, 1)
    others = [np.delete(nodes, i) for i in range(n)]
    basis = [np.prod((x - rest) / (node - rest), axis=1) for node, rest in zip(nodes, others, strict=True)]
    return float(np.abs(basis).sum(axis=0).max())
