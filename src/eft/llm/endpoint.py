"""Replies from any OpenAI-compatible server."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import urlsplit

import openai

from eft.config import Endpoint, Searching
from eft.errors import UserError, first_line
from eft.llm.mutator import Request
from eft.records import Reply

_CHECK_SECONDS = 10
_TOO_LONG = ("context length", "context_length", "context window", "maximum model length", "max_model_len")


class Connection:
    def __init__(self, endpoint: Endpoint, url: str, model: str, key: str) -> None:
        self.model, self._key, self._key_env = model, key, endpoint.key_env
        self.slots = asyncio.Semaphore(endpoint.concurrency)
        here = urlsplit(url).hostname in ("127.0.0.1", "localhost")  # which a cluster's proxy would not reach
        # The client repeats a 429, a 5xx or a dropped connection, backing off and honouring Retry-After.
        self.client = openai.AsyncOpenAI(
            base_url=url,
            api_key=key or "unset",
            timeout=endpoint.timeout,
            max_retries=endpoint.retries,
            http_client=openai.DefaultAsyncHttpxClient(trust_env=not here),
        )

    def failure(self, error: openai.APIError, waited: bool = True) -> UserError:
        url, detail = self.client.base_url, first_line(error)[:300]
        if self._key:
            detail = detail.replace(self._key, "***")
        if isinstance(error, openai.APITimeoutError) and waited:
            return UserError(f"{url} did not answer in time; raise endpoint.timeout or lower endpoint.concurrency")
        if error.param in ("temperature", "top_p"):
            return UserError(f"{url} refused {error.param} ({detail}); temperature=null top_p=null leaves both out")
        if isinstance(error, openai.APIConnectionError):
            return UserError(f"cannot reach {url} ({detail}); start the server or correct endpoint.url")
        if isinstance(error, openai.AuthenticationError | openai.PermissionDeniedError):
            return UserError(f"{url} refused the key ({detail}); set ${self._key_env}")
        if isinstance(error, openai.NotFoundError):
            return UserError(f"{url} has no model {self.model!r} ({detail}); check endpoint.model and endpoint.url")
        return UserError(f"{url} failed ({detail}); no attempt was spent, and the same command resumes")


@asynccontextmanager
async def connect(endpoint: Endpoint, url: str, model: str, key: str) -> AsyncIterator[Connection]:
    """Stops at once if nothing answers, where a request would spend minutes on retries."""
    server = Connection(endpoint, url, model, key)
    async with server.client as client:
        try:
            await client.with_options(max_retries=0, timeout=_CHECK_SECONDS).get("/models", cast_to=str)
        except openai.APIConnectionError as error:
            raise server.failure(error, waited=False) from None
        except openai.APIStatusError:
            pass  # something answers, and not every server lists its models
        yield server


class EndpointMutator:
    def __init__(self, config: Searching, server: Connection) -> None:
        self._config, self._server = config, server
        self._limit = "max_tokens"  # every server knows this name, but OpenAI's reasoning models refuse it

    async def reply(self, request: Request) -> Reply:
        # If the prompt and the longest reply do not fit the context together, the reply gets what is left.
        async with self._server.slots:
            response = await self._ask(request, self._config.max_new_tokens) or await self._ask(request, None)
        if response is None:
            return Reply("", finish_reason="prompt_too_long")
        if not getattr(response, "choices", None):
            raise UserError(f"{self._server.client.base_url} did not answer with a chat completion; check endpoint.url")
        choice, usage = response.choices[0], response.usage
        extra = choice.message.model_extra or {}
        texts = choice.message.content or "", extra.get("reasoning") or extra.get("reasoning_content") or ""
        content, reasoning = (text.encode(errors="replace").decode() for text in texts)  # JSON can hold half an emoji
        tokens = (usage.prompt_tokens, usage.completion_tokens) if usage else (None, None)
        return Reply(content, reasoning, choice.finish_reason, *tokens)

    async def _ask(self, request: Request, max_tokens: int | None) -> Any:
        """The server's response, or None if the request is too long for it."""
        config = self._config
        messages: Any = request.messages
        thinking, limit = {"chat_template_kwargs": {"enable_thinking": config.thinking}}, self._limit
        sampling: dict[str, Any] = {"temperature": config.temperature, "top_p": config.top_p, limit: max_tokens}
        try:
            return await self._server.client.chat.completions.create(
                model=self._server.model,
                messages=messages,
                seed=request.seed,
                extra_body=None if config.thinking is None else thinking,
                **{key: value for key, value in sampling.items() if value is not None},
            )
        except openai.APIError as error:
            if isinstance(error, openai.BadRequestError) and any(words in str(error).lower() for words in _TOO_LONG):
                return None
            if limit == "max_tokens" and "max_completion_tokens" in str(error):
                self._limit = "max_completion_tokens"
                return await self._ask(request, max_tokens)
            raise self._server.failure(error) from None
