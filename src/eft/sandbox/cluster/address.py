"""The address of a cluster's head, checked before Ray is given it: Ray would try a wrong one for minutes."""

import socket

from eft.config.sandbox import host_and_port
from eft.errors import UserError

_CONNECT_SECONDS = 10


def own_address(head: str) -> tuple[str, int]:
    """The IP address and port for a head that is about to start on this machine."""
    try:
        with socket.create_server(_parsed(head)) as listener:
            host, port = listener.getsockname()
    except OSError as error:
        raise UserError(f"cannot start a head at {head}: {error.strerror}") from None
    if host == "0.0.0.0":
        raise UserError(f"cannot start a head at {head}: give the address by which other nodes reach this machine")
    return host, port


def reach(head: str) -> tuple[str, str]:
    """The IP address by which the head knows this machine, and the head's own as IP:PORT."""
    with socket.socket() as connection:
        connection.settimeout(_CONNECT_SECONDS)
        try:
            connection.connect(_parsed(head))
        except OSError as error:
            raise UserError(f"no cluster answers at {head} ({error.strerror or error})") from None
        host, port = connection.getpeername()
        return connection.getsockname()[0], f"{host}:{port}"


def _parsed(address: str) -> tuple[str, int]:
    try:
        return host_and_port(address)
    except ValueError as error:
        raise UserError(f"{address}: {error}") from None
