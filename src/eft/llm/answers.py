"""Reads what an OpenAI-compatible server sends back.

An answer is a reply, a passing fault, or a rejection. Whether a rejection is of this one prompt or of the whole
set-up cannot be told from its words, so `endpoint.py` finds out by asking.
"""

import json
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from eft.errors import first_problem
from eft.records import REFUSED, Reply

_PASSING_STATUSES = (408, 409, 425, 429)  # and every 5xx
# The finish reasons of a server that gave up: vLLM's and SGLang's, OpenRouter's, and DeepSeek's.
_GAVE_UP = ("abort", "cancelled", "error", "insufficient_system_resource")
_OUT_OF_TOKENS = ("length", "max_tokens", "model_length")
_MAX_WORDS = 300  # characters of the server's message


@dataclass
class PassingFault(Exception):
    """The server failed, and the same request may succeed later."""

    words: str
    status: int | None = None  # HTTP's, if there was an answer
    tokens: int | None = None  # that the request used; None if that is not known
    wait: float | None = None  # seconds, if the server says


@dataclass
class Rejection(Exception):
    """The server will not take this request."""

    words: str
    status: int


@dataclass(frozen=True)
class Answer:
    reply: Reply
    model: str | None  # who the server says wrote it


class _WireChunk(BaseModel):
    type: str = "text"
    text: str = ""
    thinking: "str | list[_WireChunk]" = ""


class _WireMessage(BaseModel):
    content: str | list[_WireChunk | str] | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    refusal: str | None = None


class _LogProbabilities(BaseModel):
    token_logprobs: list[float] = []


class WireChoice(BaseModel):
    message: _WireMessage | None = None
    token_ids: list[int] | None = None  # this and the next are for a completion of tokens, from vLLM
    logprobs: _LogProbabilities | None = None
    finish_reason: str | None = None
    error: Any = None


class _WireUsage(BaseModel):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None

    @property
    def total(self) -> int | None:
        if self.prompt_tokens is None or self.completion_tokens is None:
            return None
        return self.prompt_tokens + self.completion_tokens


class _WireCompletion(BaseModel):
    choices: list[WireChoice] | None = None
    usage: _WireUsage | None = None
    model: str | None = None
    error: Any = None


def failure(status: int, body: bytes, wait: float | None = None) -> PassingFault | Rejection:
    """What an HTTP error amounts to."""
    words = f"{status}: {_words(body)}"
    if status >= 500 or status in _PASSING_STATUSES:
        return PassingFault(words, status, tokens=0 if status in (429, 503) else None, wait=wait)
    return Rejection(words, status)


def read_chat_completion(body: bytes) -> Answer:
    choice, usage, model = _read(body)
    counts = (usage.prompt_tokens, usage.completion_tokens)
    message = choice.message or _WireMessage()
    if message.refusal or choice.finish_reason == "content_filter":
        words = _whole_characters(message.refusal or "finish_reason is content_filter")
        return Answer(Reply(words, "", REFUSED, *counts), model)
    content = _text(message.content, "text")
    reasoning = _whole_characters(message.reasoning or message.reasoning_content or "")
    reasoning = reasoning or _text(message.content, "thinking")
    if choice.message is None or not (content or reasoning or choice.finish_reason):
        raise PassingFault(f"no reply in {_words(body)}", 200, usage.total)
    finish_reason = "length" if choice.finish_reason in _OUT_OF_TOKENS else choice.finish_reason
    return Answer(Reply(content, reasoning, finish_reason, *counts), model)


def read_token_completion(body: bytes) -> WireChoice:
    return _read(body)[0]


def _read(body: bytes) -> tuple[WireChoice, _WireUsage, str | None]:
    """The first choice, the token counts and the model in the body of a 200, under which failures come too."""
    try:
        completion = _WireCompletion.model_validate(json.loads(body))
    except ValidationError as error:
        raise PassingFault(f"not a completion ({first_problem(error)}): {_words(body)}", 200) from None
    except (ValueError, RecursionError):
        raise PassingFault(f"not JSON: {_words(body)}", 200) from None
    choice = (completion.choices or [WireChoice()])[0]
    usage = completion.usage or _WireUsage()
    if problem := completion.error or choice.error:
        code = problem.get("code") if isinstance(problem, dict) else None
        if isinstance(code, int) and 400 <= code < 500:
            raise failure(code, json.dumps(problem).encode())
        raise PassingFault(_words(json.dumps(problem).encode()), 200, usage.total)
    if not completion.choices:
        raise PassingFault(f"no reply in {_words(body)}", 200, usage.total)
    if choice.finish_reason in _GAVE_UP:
        raise PassingFault(f"it gave up on a reply, with finish_reason {choice.finish_reason}", 200, usage.total)
    return choice, usage, completion.model


def _text(content: str | list[_WireChunk | str] | list[_WireChunk] | None, kind: Literal["text", "thinking"]) -> str:
    """The answer or the reasoning, from content that is plain text or a list of typed chunks."""
    texts = []
    for chunk in [content] if isinstance(content, str) else content or []:
        if isinstance(chunk, str):
            chunk = _WireChunk.model_construct(text=chunk)
        is_reasoning = chunk.type in ("thinking", "reasoning")
        if is_reasoning == (kind == "thinking"):
            texts.append(_text(chunk.thinking, "text") if chunk.thinking else chunk.text)
    return _whole_characters("".join(texts))


def _whole_characters(text: str) -> str:
    return text.encode(errors="replace").decode()  # JSON can hold half an emoji


def _words(body: bytes) -> str:
    """The server's own message, on one line: from wherever its JSON has one, or else the body as it is."""
    text = body.decode(errors="replace")
    try:
        found = json.loads(text)
    except (ValueError, RecursionError):
        found = None
    for key in ("error", "detail", "message"):
        if isinstance(found, dict) and found.get(key):
            found = found[key]
            text = found if isinstance(found, str) else json.dumps(found)
    return _whole_characters(" ".join(text.split())[:_MAX_WORDS]) or "an empty body"
