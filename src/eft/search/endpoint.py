"""Replies from any OpenAI-compatible server."""

import asyncio
from typing import Any

import openai

from eft.config import Searching
from eft.errors import UserError, first_line
from eft.records import Reply
from eft.search.mutator import Request

_CHECK_SECONDS = 10
_TOO_LONG = ("context length", "context_length", "context window", "maximum model length", "too long")


class EndpointMutator:
    def __init__(self, config: Searching, url: str, model: str, key: str) -> None:
        self._config, self._model, endpoint = config, model, config.endpoint
        self._key = key
        self._has_replied = False
        self._slots = asyncio.Semaphore(endpoint.concurrency)
        # The client repeats a 429, a 5xx or a dropped connection, backing off and honouring Retry-After.
        self.client = openai.AsyncOpenAI(
            base_url=url, api_key=self._key or "unset", timeout=endpoint.timeout, max_retries=endpoint.retries
        )

    async def check(self) -> None:
        """Stop at once if nothing answers, where a request would spend minutes on retries."""
        try:
            await self.client.with_options(max_retries=0, timeout=_CHECK_SECONDS).get("/models", cast_to=str)
        except openai.APIConnectionError as error:
            raise self._stop(error) from None
        except openai.APIStatusError:
            pass  # something answers, and not every server lists its models

    async def reply(self, request: Request) -> Reply:
        config = self._config
        messages: Any = request.messages
        thinking = {"chat_template_kwargs": {"enable_thinking": config.thinking}}
        try:
            async with self._slots:
                response = await self.client.chat.completions.create(
                    model=self._model,
                    messages=messages,
                    temperature=config.temperature,
                    top_p=config.top_p,
                    max_tokens=config.max_new_tokens,
                    seed=request.seed,
                    extra_body=None if config.thinking is None else thinking,
                )
        except openai.APIError as error:
            too_long = any(phrase in str(error).lower() for phrase in _TOO_LONG)
            # One prompt that outgrows the context spends an attempt. If none has fitted, the settings are wrong.
            if isinstance(error, openai.BadRequestError) and too_long and self._has_replied:
                return Reply("", finish_reason="prompt_too_long")
            raise self._stop(error) from None
        if not getattr(response, "choices", None):
            raise UserError(f"{self.client.base_url} did not answer with a chat completion; check endpoint.url")
        self._has_replied = True
        choice, usage = response.choices[0], response.usage
        extra = choice.message.model_extra or {}
        return Reply(
            content=choice.message.content or "",
            reasoning=extra.get("reasoning") or extra.get("reasoning_content") or "",
            finish_reason=choice.finish_reason,
            prompt_tokens=usage.prompt_tokens if usage else None,
            completion_tokens=usage.completion_tokens if usage else None,
        )

    def _stop(self, error: openai.APIError) -> UserError:
        url, detail = self.client.base_url, first_line(error)[:300]
        if self._key:
            detail = detail.replace(self._key, "***")
        if isinstance(error, openai.APIConnectionError):
            return UserError(f"cannot reach {url} ({detail}); start the server or correct endpoint.url")
        if isinstance(error, openai.AuthenticationError | openai.PermissionDeniedError):
            return UserError(f"{url} refused the key ({detail}); set ${self._config.endpoint.key_env}")
        if isinstance(error, openai.NotFoundError):
            return UserError(f"{url} has no model {self._model!r} ({detail}); check endpoint.model and endpoint.url")
        return UserError(f"{url} failed ({detail}); no attempt was spent, and the same command resumes")
