"""Starts one node of a Ray cluster for `sandbox.cluster=`, and stays until it is stopped.

Unlike `ray start`, it always asks for a token, and it starts no dashboard. Ray's asks the metadata services of three
clouds where it is running, even with the dashboard's pages and the usage statistics turned off.
"""

import argparse
import os
import signal
import socket
import sys
import time

from eft.errors import UserError
from eft.machine import usable_cores
from eft.sandbox.cluster import require_ray
from eft.sandbox.cluster.address import own_address, reach
from eft.terminal import say, warn

_OBJECT_STORE_BYTES = 1 << 30  # files pass through it in pieces; Ray would take 30% of the memory
_RAY_SETTINGS = {
    "RAY_AUTH_MODE": "token",
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite its name, this is what keeps Ray from finding its own address by aiming a socket at a public DNS server.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_enable_worker_prestart": "0",  # an idle interpreter for each core; we use one for each node
    "RAY_prestart_worker_first_driver": "0",
    "RAY_worker_niceness": "0",  # candidates would inherit 15
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",  # a record of each candidate, for the dashboard
    "RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S": "0",  # a node's candidates are run again elsewhere
}


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m eft.sandbox.cluster", description=__doc__)
    parser.add_argument("role", choices=["head", "join"])
    parser.add_argument("address", help="the head's HOST:PORT. With 127.0.0.1, nothing listens beyond this machine")
    parser.add_argument("--cores", type=int, default=usable_cores(), help="candidates at once; 0 to run none here")
    parser.add_argument("--name", default=socket.gethostname(), help="what messages call this node")
    arguments = parser.parse_args()
    if arguments.cores < 0:
        parser.error("--cores cannot be negative")
    return arguments


def serve(role: str, address: str, cores: int, name: str) -> None:
    require_ray()
    os.environ.update(_RAY_SETTINGS)  # before Ray is imported; its processes inherit them
    from eft.sandbox.cluster.ray_internals import start_node

    settings = {"node_name": name, "num_cpus": cores, "object_store_memory": _OBJECT_STORE_BYTES}
    if role == "head":
        host, port = own_address(address)
        node = start_node(is_head=True, node_ip_address=host, gcs_server_port=port, **settings)
    else:
        host, head = reach(address)
        node = start_node(is_head=False, node_ip_address=host, gcs_address=head, **settings)
    say(f"{name} is in the cluster at {node.address}, with {cores} cores.")
    while not (ended := node.dead_processes()):
        time.sleep(1)
    raise UserError(f"Ray's {ended[0][0]} has ended, perhaps with the head; its log is in {node.get_logs_dir_path()}")


if __name__ == "__main__":
    try:
        serve(**vars(_arguments()))
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except UserError as error:
        warn(f"error: {error}")
        sys.exit(1)
