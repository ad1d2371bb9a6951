"""Replies from any OpenAI-compatible server, on the same terms wherever the server allows it."""

import asyncio
from dataclasses import replace
from typing import Any

from eft.config import MutatorConfig
from eft.errors import UserError
from eft.llm.answers import Answer, Rejection, read_chat_completion
from eft.llm.connection import Connection, KeepsFailing
from eft.llm.mutator import Request, Sampling
from eft.llm.served_model import ServedModel, ServerRecord
from eft.llm.truncation import CutDetector
from eft.models.thinking import resolve_thinking
from eft.records import REFUSED, Reply

# These turn off whatever else a server would apply by default. For top_k, vLLM, SGLang and llama.cpp all take -1.
_PLAIN_SAMPLING = {"top_k": -1, "min_p": 0, "presence_penalty": 0, "frequency_penalty": 0, "repetition_penalty": 1}
# llama.cpp has its own name for one, and by default applies top-p before the temperature.
_FOR_LLAMA_CPP = {"repeat_penalty": 1, "samplers": ["penalties", "temperature", "top_k", "top_p", "min_p"]}
_IGNORED_BY_OLLAMA = ("top_k", "min_p", "repetition_penalty", "chat_template_kwargs")
_LIMIT = "max_tokens"
_NEWER_LIMIT = "max_completion_tokens"  # OpenAI's reasoning models take only this one
_TRIVIAL = Request("You are being tested.", "Reply with the word OK.", seed=0)
_TRIVIAL_REPLY_TOKENS = 64
_ROUNDS_TO_BLAME_A_PROMPT = 3


class EndpointMutator:
    """Only a reply, or a refusal of one prompt, comes back. Anything else is retried or stops the command."""

    def __init__(self, config: MutatorConfig, server: Connection, served: ServedModel) -> None:
        self._config = config
        self._server = server
        self._served = served
        self._record = ServerRecord(config.out, served, config.endpoint.same_model)
        self._thinking = resolve_thinking(served.template, config.thinking) if served.template else config.thinking
        self._cuts = CutDetector(self._count_tokens, _TRIVIAL, server.tell)
        self._checking = asyncio.Lock()
        self._set_up_works = False

    async def reply(self, request: Request) -> Reply:
        try:
            answer = await self._ask_until_taken(request)
        except Rejection as rejection:
            await self._check_set_up()
            return self._refused(rejection.words)
        except KeepsFailing as error:
            if not await self._fails_on_this_prompt_alone(request, error):
                raise
            return self._refused(error.fault.words)
        reply = answer.reply
        if reply.refused:
            return replace(reply, content=self._refused(reply.content).content)
        if await self._cuts.was_cut(request, reply.prompt_tokens):
            words = f"it silently cut the prompt to {reply.prompt_tokens} tokens; give it a longer context"
            return replace(reply, content=self._refused(words).content, reasoning="", finish_reason=REFUSED)
        self._record.note_reply(answer.model)
        return reply

    @property
    def sampling(self) -> Sampling:
        fields = self._fields()
        if self._served.server == "ollama":
            fields = {name: value for name, value in fields.items() if name not in _IGNORED_BY_OLLAMA}
        known = ("temperature", "top_p", *_PLAIN_SAMPLING, "seed")
        top_k = fields.get("top_k")
        return Sampling(
            temperature=fields.get("temperature"),
            top_p=fields.get("top_p"),
            thinking=fields.get("chat_template_kwargs", {}).get("enable_thinking", self._thinking),
            top_k=0 if top_k == -1 else top_k,
            min_p=fields.get("min_p"),
            presence_penalty=fields.get("presence_penalty"),
            frequency_penalty=fields.get("frequency_penalty"),
            repetition_penalty=fields.get("repetition_penalty"),
            context=self._served.context,
            other_fields={
                name: value
                for name, value in self._config.endpoint.request.items()
                if name not in known and (value is not None or name == _LIMIT)
            },
            answered_by=self._record.answered_by,
        )

    def _fields(self, seed: int = 0) -> dict[str, Any]:
        """A request's fields, besides the model and the messages."""
        config = self._config
        refused = self._record.refused_fields
        fields: dict[str, Any] = {"temperature": config.temperature, "top_p": config.top_p, "seed": seed}
        fields |= _PLAIN_SAMPLING
        if self._served.server == "llamacpp":
            fields |= _FOR_LLAMA_CPP
            fields["repeat_penalty"] = config.endpoint.request.get("repetition_penalty", 1)
        if self._thinking is not None:
            fields["chat_template_kwargs"] = {"enable_thinking": self._thinking}
        fields[_NEWER_LIMIT if _LIMIT in refused else _LIMIT] = config.max_new_tokens
        fields = {name: value for name, value in fields.items() if name not in refused} | config.endpoint.request
        return {name: value for name, value in fields.items() if value is not None}

    async def _ask_until_taken(self, request: Request) -> Answer:
        """Raises `Rejection` if the prompt is rejected even with no limit on the reply."""
        fields = self._fields(request.seed)
        try:
            return await self._ask(request, fields)
        except Rejection:
            await self._check_set_up(again=False)
        if fields != self._fields(request.seed):
            return await self._ask_until_taken(request)
        # If the prompt and the longest reply do not fit the context together, the reply gets what is left.
        answer = await self._ask(request, _with_limit(fields, None))
        if (answer.reply.completion_tokens or 0) > self._config.max_new_tokens:
            return replace(answer, reply=replace(answer.reply, finish_reason="length"))
        return answer

    async def _ask(self, request: Request, fields: dict[str, Any], retries: int | None = None) -> Answer:
        body = {"model": self._server.model, "messages": request.messages, **fields}
        return await self._server.post("/chat/completions", body, read_chat_completion, request.on_waste, retries)

    async def _rejection_of(self, fields: dict[str, Any]) -> Rejection | None:
        """Try these fields on a prompt that no server can object to."""
        try:
            await self._ask(_TRIVIAL, _with_limit(fields, _TRIVIAL_REPLY_TOKENS))
        except Rejection as rejection:
            return rejection
        return None

    async def _check_set_up(self, again: bool = True) -> None:
        """Return only if a trivial prompt gets a reply, if need be after leaving out fields that we can spare."""
        if self._set_up_works and not (again and await self._rejection_of(self._fields())):
            return
        async with self._checking:
            if self._set_up_works and not again:
                return
            if rejection := await self._rejection_of(self._fields()):
                if rejection.status in (401, 402, 404):
                    raise self._server.wrong_set_up(rejection)
                await self._find_refused_fields(rejection)
            self._set_up_works = True

    async def _find_refused_fields(self, rejection: Rejection) -> None:
        """Try each field by itself, since servers do not agree on how to name the one at fault."""
        limit = _only_limit(self._fields())
        if await self._rejection_of(limit):
            if _LIMIT not in limit or await self._rejection_of({_NEWER_LIMIT: 1}):
                raise self._server.wrong_set_up(rejection)
            self._record.note_refused_field(_LIMIT)
            limit = _only_limit(self._fields())
        for name, value in self._fields().items():
            if name not in limit and (refusal := await self._rejection_of({name: value} | limit)):
                self._leave_out(name, refusal)
        if last := await self._rejection_of(self._fields()):
            raise self._server.wrong_set_up(last)

    def _leave_out(self, name: str, rejection: Rejection) -> None:
        """A field that the user chose is not ours to leave out."""
        refused = f"{self._server.name} refused {name} ({rejection.words})"
        if name in self._config.endpoint.request:
            raise UserError(f"{refused}; correct endpoint.request.{name}")
        if name in ("temperature", "top_p"):
            raise UserError(f"{refused}; temperature=null top_p=null leaves both out")
        if name == "chat_template_kwargs" and self._config.thinking is not None:
            raise UserError(f"{refused}, which sets the thinking mode; thinking=null leaves it out")
        self._record.note_refused_field(name)
        self._server.tell(f"{refused}; going on without it.")

    async def _fails_on_this_prompt_alone(self, request: Request, error: KeepsFailing) -> bool:
        """Whether a 5xx is the server's way to refuse: it answers a trivial prompt each time, and this one never."""
        if (error.fault.status or 0) < 500:
            return False
        for _ in range(_ROUNDS_TO_BLAME_A_PROMPT):
            try:
                await self._ask(_TRIVIAL, _with_limit(self._fields(), _TRIVIAL_REPLY_TOKENS), retries=0)
            except (KeepsFailing, Rejection):
                return False
            try:
                await self._ask(request, _with_limit(self._fields(request.seed), 1), retries=0)
                return False
            except (KeepsFailing, Rejection):
                pass
        return True

    async def _count_tokens(self, request: Request) -> int | None:
        try:
            reply = (await self._ask(request, _with_limit(self._fields(), 1))).reply
        except Rejection:
            return None
        request.on_waste((reply.prompt_tokens or 0) + 1)
        return reply.prompt_tokens

    def _refused(self, words: str) -> Reply:
        self._server.tell(f"{self._server.name} refused a prompt ({words}); that spends one attempt.")
        return Reply(words, finish_reason=REFUSED, prompt_tokens=0, completion_tokens=0)


def _only_limit(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name in (_LIMIT, _NEWER_LIMIT)}


def _with_limit(fields: dict[str, Any], tokens: int | None) -> dict[str, Any]:
    """These fields with another limit on the reply's length, or with none."""
    limited = fields | dict.fromkeys(_only_limit(fields), tokens)
    return {name: value for name, value in limited.items() if value is not None}
