"""Runs candidates on the nodes of a Ray cluster. Ray is imported only once a command names a cluster."""

import importlib.util

from eft.config.sandbox import Limits
from eft.errors import UserError
from eft.sandbox.place import Place


def require_ray() -> None:
    if not importlib.util.find_spec("ray"):
        raise UserError('sandbox.cluster needs Ray, which comes with an extra: pip install ".[cluster]"')


def cluster_at(limits: Limits, shared_by: int) -> Place:
    """The cluster that `limits` names. `shared_by` processes of this command each take a share of every node."""
    require_ray()
    from eft.sandbox.cluster.driver import Cluster

    return Cluster(limits, shared_by)
