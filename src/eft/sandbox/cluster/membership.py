"""This process's connection to a cluster. Ray allows it one at a time."""

import logging
import threading
from dataclasses import dataclass

import ray
from ray.exceptions import AuthenticationError

from eft.errors import UserError, first_line
from eft.sandbox.cluster.address import reach
from eft.sandbox.cluster.ray_internals import TOKEN_ADVICE, change_drivers_defaults, runs_a_node

_lock = threading.Lock()
_users: list[str] = []  # the address, once for each open sandbox


@dataclass(frozen=True)
class Member:
    """A living node with cores, as Ray lists it."""

    id: str
    name: str
    cores: int


def connect(address: str) -> None:
    """Call it outside the main thread, where Ray leaves the handler of SIGTERM alone."""
    with _lock:
        if not _users:
            _start_driver(address)
        elif address != _users[0]:
            raise UserError(f"sandbox.cluster={address}, but this process is still using the one at {_users[0]}")
        _users.append(address)


def disconnect() -> None:
    with _lock:
        _users.pop()
        if not _users:
            ray.shutdown()


def members() -> list[Member]:
    found = []
    for node in ray.nodes():
        cores = int(node["Resources"].get("CPU", 0))
        if node["Alive"] and cores:
            host = node["NodeManagerAddress"]
            name = node["NodeManagerHostname"] if node["NodeName"] in ("", host) else node["NodeName"]
            found.append(Member(node["NodeID"], f"{name} ({host})", cores))
    return found


def _start_driver(address: str) -> None:
    if ray.is_initialized():
        raise UserError("sandbox.cluster connects to Ray itself, and this process has already called ray.init")
    _, head = reach(address)
    if not runs_a_node():
        join = f"python -m eft.sandbox.cluster join {address} --cores 0"
        raise UserError(f"this machine must be in the cluster to use it; keep `{join}` running here")
    change_drivers_defaults()
    try:
        ray.init(head, log_to_driver=False, logging_level=logging.ERROR)
    except AuthenticationError:
        advice = f"{TOKEN_ADVICE}. For a cluster without one, set RAY_AUTH_MODE=disabled"
        raise UserError(f"the cluster at {address} needs its token: {advice}") from None
    except ConnectionError as error:
        raise UserError(f"cannot use the cluster at {address}: {first_line(error.__cause__ or error)}") from None
