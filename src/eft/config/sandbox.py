"""The limits under which candidates run."""

from typing import Annotated

from pydantic import PositiveFloat, PositiveInt

from eft.config.base import Settings, UserPath, one_or_many


class Limits(Settings):
    confine: bool = True
    timeout: PositiveFloat | None = None
    memory_gb: PositiveFloat = 4
    processes: PositiveInt = 32
    workers: PositiveInt | None = None
    readable: Annotated[tuple[UserPath, ...], one_or_many] = ()
    environment: Annotated[tuple[str, ...], one_or_many] = ()  # names only: the values are never recorded
    gpu: bool = False
