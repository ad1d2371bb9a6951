"""The limits under which candidates run."""

import re
from typing import Annotated

from pydantic import AfterValidator, PositiveFloat, PositiveInt

from eft.config.base import Settings, UserPath, one_or_many


def host_and_port(address: str) -> tuple[str, int]:
    found = re.fullmatch(r"([\w-]{1,63}(?:\.[\w-]{1,63})*):(\d{1,5})", address, re.ASCII)
    if not (found and 0 < int(found[2]) < 2**16):
        raise ValueError("give the address of the cluster's head as HOST:PORT")
    return found[1], int(found[2])


def _checked_address(address: str) -> str:
    host_and_port(address)
    return address


class Limits(Settings):
    confine: bool = True
    timeout: PositiveFloat | None = None
    memory_gb: PositiveFloat = 4
    processes: PositiveInt = 32
    workers: PositiveInt | None = None
    readable: Annotated[tuple[UserPath, ...], one_or_many] = ()
    environment: Annotated[tuple[str, ...], one_or_many] = ()  # names only: the values are never recorded
    gpu: bool = False
    cluster: Annotated[str, AfterValidator(_checked_address)] | None = None
