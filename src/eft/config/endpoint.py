"""The settings of a server that writes replies."""

import json
from typing import Any, Self

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt, field_serializer, field_validator, model_validator

from eft.config.base import Settings


class Endpoint(Settings):
    url: str | tuple[str, ...] | None  # several servers of one model share the load
    model: str | None
    key_env: str
    concurrency: PositiveInt
    timeout: PositiveFloat | None
    retries: NonNegativeInt
    request: dict[str, Any]
    same_model: bool

    @property
    def urls(self) -> tuple[str, ...]:
        return (self.url,) if isinstance(self.url, str) else self.url or ()

    @field_validator("url")
    @classmethod
    def _each_server_once(cls, url: str | tuple[str, ...] | None) -> str | tuple[str, ...] | None:
        if isinstance(url, tuple) and len({each.rstrip("/") for each in url}) < len(url):
            raise ValueError("endpoint.url names a server twice; to send it more at once, raise endpoint.concurrency")
        return url

    @field_serializer("request")
    def _as_one_value(self, request: dict[str, Any]) -> str:
        """For the record, where a field that is null must differ from one that is not named."""
        return json.dumps(request, sort_keys=True)

    @model_validator(mode="after")
    def _both_or_neither(self) -> Self:
        if bool(self.url) != bool(self.model):
            raise ValueError("endpoint.url and endpoint.model go together; set both")
        return self
