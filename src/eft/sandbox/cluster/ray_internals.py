"""What we use of Ray's private parts, which is why its version is pinned."""

import os
import tempfile
from typing import Any

from ray._private import ray_constants, worker
from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled
from ray._private.node import Node
from ray._private.parameter import RayParams
from ray._private.services import find_node_ids
from ray.exceptions import AuthenticationError

from eft.errors import UserError, first_line

TOKEN_ADVICE = "copy the head's ~/.ray/auth_token to this machine, or name a copy in $RAY_AUTH_TOKEN_PATH"


class _NodeWithoutDashboard(Node):
    def start_api_server(self, **_: Any) -> None:
        pass


def start_node(is_head: bool, **settings: Any) -> Any:
    """Start Ray's processes as children that end with this one. A head makes a token if the user has none."""
    parameters = RayParams(
        resources={"TPU": 0},  # or Ray would ask Google Cloud's metadata service about any that it finds
        no_monitor=True,  # the autoscaler
        # For its logs and sockets. Ray's own is open to all users, and two nodes that start together clash in it.
        temp_dir=tempfile.mkdtemp(prefix="ray-", dir=os.environ.get("RAY_TMPDIR")),
        include_log_monitor=False,
        **settings,
    )
    try:
        ensure_token_if_auth_enabled(create_token_if_missing=is_head)
        return _NodeWithoutDashboard(parameters, head=is_head)
    except AuthenticationError:
        raise UserError(f"this machine lacks the cluster's token; {TOKEN_ADVICE}") from None
    except (RuntimeError, OSError) as error:  # such as another version of Python or Ray
        raise UserError(f"Ray cannot start here: {first_line(error)}") from None


def change_drivers_defaults() -> None:
    """Ray reads the first two from the environment as it is imported, which another library may have done already."""
    ray_constants.ENABLE_RAY_CLUSTER = False  # or it finds its own address by aiming a socket at a public DNS server
    ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = False  # or under `uv run` it uploads the working folder, keys and all
    worker._worker_logs_enabled = False  # or it prints a page of each lost node's log to stdout
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ["RAY_DISABLE_FAILURE_SIGNAL_HANDLER"] = "1"  # SIGTERM is ours to handle


def runs_a_node() -> bool:
    """Whether a node of any cluster runs on this machine. Ray's driver works through one."""
    return bool(find_node_ids())
