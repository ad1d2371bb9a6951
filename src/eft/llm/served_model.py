"""What a server says of the model behind a name, and the check that it stays the same one."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from eft.errors import UserError
from eft.identity import digest, digest_files
from eft.llm.connection import Connection
from eft.llm.replica import Replica
from eft.models.checkpoints import hash_model
from eft.models.thinking import read_template
from eft.runs import read_json, write_json

RECORD = "server.json"


class _Listed(BaseModel):
    """An entry of GET /v1/models. Each field after the first is one kind of server's."""

    id: str
    owned_by: str | None = None
    root: str | None = None  # vLLM: the folder or hub id
    max_model_len: int | None = None
    meta: dict[str, Any] | None = None  # llama.cpp: sizes


class _Listing(BaseModel):
    data: list[_Listed]


class _LlamaProperties(BaseModel):
    model_path: str | None = None
    chat_template: str | None = None
    default_generation_settings: dict[str, Any] = {}


@dataclass(frozen=True)
class ServedModel:
    server: str | None = None  # "llamacpp" or "ollama", which need more than the standard fields
    marks: dict[str, Any] = field(default_factory=dict)  # whatever tells this model from another of its name
    template: str | None = None
    context: int | None = None
    claims: dict[str, Any] = field(default_factory=dict)  # what the server says, for when its files are out of reach


async def ask_which_model(server: Connection) -> ServedModel:
    """The model behind the endpoint. Several servers must agree on it, now and whenever one comes back."""
    first, *others = server.replicas
    served = await _model_at(first, server.model)

    async def check(replica: Replica) -> None:
        theirs = await _model_at(replica, server.model)
        if difference := _difference(served, theirs, server.endpoint.same_model):
            raise UserError(
                f"the servers in endpoint.url must serve alike, and {replica.name} does not: {difference} as at "
                f"{first.name} when this command began. Correct it or leave it out; no attempt was spent"
            )

    for replica in others:
        await check(replica)
    if others:
        server.check_model = check
    return served


def _difference(ours: ServedModel, theirs: ServedModel, same_model: bool) -> str | None:
    """The first thing by which two servers would answer a request on different terms."""
    pairs = {"kind of server": (ours.server, theirs.server), "context": (ours.context, theirs.context)}
    if same_model and "content" in ours.marks and "content" in theirs.marks:
        pairs |= {name: (value, theirs.marks.get(name)) for name, value in ours.marks.items()}
    elif same_model:
        pairs |= {name: (value, theirs.claims.get(name)) for name, value in ours.claims.items()}
    return next((f"its {name} is {new}, not {old}" for name, (old, new) in pairs.items() if old != new), None)


async def _model_at(server: Replica, model: str) -> ServedModel:
    """As much as the server will say. Weights on this machine are known by their content."""
    try:
        listing = _Listing.model_validate(await server.get(f"{server.url}/models")).data
    except ValidationError:
        listing = []
    named = [entry for entry in listing if entry.id in (model, f"{model}:latest")]
    home = server.url.removesuffix("/v1")
    if listing and listing[0].owned_by == "llamacpp":  # it answers under any name
        return _of_llama_cpp(server, (named or listing)[0], await server.get(f"{home}/props"))
    entry = named[0] if named else _Listed(id=model)
    if entry.owned_by not in (None, "vllm") and isinstance(tags := await _ollama_tags(server, home), list):
        digests = [tag.get("digest") for tag in tags if isinstance(tag, dict) and tag.get("name") == entry.id]
        return ServedModel("ollama", {"digest": digests}, claims={"digest": digests})
    claims = {"model": model if named or not listing else listing[0].id, "root": entry.root}
    folder = Path(entry.root or model)
    if server.is_local and (folder / "config.json").is_file():
        return ServedModel(None, {"content": hash_model(folder)}, read_template(folder), entry.max_model_len, claims)
    return ServedModel(None, {"root": entry.root}, None, entry.max_model_len, claims)


async def _ollama_tags(server: Replica, home: str) -> Any:
    tags = await server.get(f"{home}/api/tags")
    return tags.get("models") if isinstance(tags, dict) else None


def _of_llama_cpp(server: Replica, entry: _Listed, answer: Any) -> ServedModel:
    try:
        properties = _LlamaProperties.model_validate(answer)
    except ValidationError:
        properties = _LlamaProperties()
    file = Path(properties.model_path or "")
    template = {"template": digest(properties.chat_template)}
    claims = {"file": properties.model_path or entry.id, "size": str((entry.meta or {}).get("size"))} | template
    marks = {"content": digest_files([file])} | template if server.is_local and file.is_file() else claims
    context = properties.default_generation_settings.get("n_ctx")
    return ServedModel("llamacpp", marks, properties.chat_template, context, claims)


class ServerRecord:
    """A search folder's server.json: which model has answered, and the request fields that its server refused."""

    def __init__(self, out: Path, served: ServedModel, same_model: bool) -> None:
        self._path = out / RECORD
        self._same_model = same_model
        saved = read_json(self._path) if self._path.exists() else {}
        self.refused_fields: list[str] = saved.get("refused_fields", [])
        self.answered_by: str | None = saved.get("answered_by")
        self._marks = served.marks
        self._is_saved = bool(saved)
        for name, was in saved.get("marks", {}).items():
            self._refuse_another(name, was, served.marks.get(name))

    def note_reply(self, answered_by: str | None) -> None:
        if "content" not in self._marks:  # else the name is only that of a file, which may have moved
            self._refuse_another("name in replies", self.answered_by, answered_by)
        self.answered_by = self.answered_by or answered_by
        if not self._is_saved:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            record = {"answered_by": self.answered_by, "marks": self._marks, "refused_fields": self.refused_fields}
            write_json(self._path, record)
            self._is_saved = True

    def note_refused_field(self, name: str) -> None:
        self.refused_fields.append(name)
        self._is_saved = False

    def _refuse_another(self, what: str, was: object, now: object) -> None:
        if self._same_model and was and now and was != now:
            raise UserError(
                f"another model is behind the endpoint than the one that answered for {self._path.parent} (its {what} "
                f"was {was}, now {now}); serve the first, choose another out=, or set endpoint.same_model=false"
            )
