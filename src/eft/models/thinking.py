"""Whether a chat template has the model think, read without loading a tokenizer."""

import json
import re
from datetime import datetime
from importlib.metadata import distribution
from pathlib import Path

from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from eft.models.checkpoints import TINY, locate
from eft.prompts import OPEN_THINK
from eft.runs import read_json

_TRAINING_MARKS = re.compile(r"{%-?\s*(end)?generation\s*-?%}")  # transformers' own tag, which prints nothing


def tiny_template() -> str:
    """Qwen3.5's, from the copy that TRL ships."""
    path = distribution("trl").locate_file("trl/chat_templates/qwen3_5_think.jinja")
    return Path(str(path)).read_text(encoding="utf-8")


def template_of(weights: str) -> str | None:
    return tiny_template() if weights == TINY else read_template(locate(weights, with_weights=False))


def read_template(folder: Path) -> str | None:
    if (path := folder / "chat_template.jinja").is_file():
        return path.read_text(encoding="utf-8")
    path = folder / "tokenizer_config.json"
    template = read_json(path).get("chat_template") if path.is_file() else None
    return template if isinstance(template, str) else None


def resolve_thinking(template: str, asked: bool | None) -> bool | None:
    """The mode that a model really answers in, if it is `asked` for one. A template may have only one mode."""
    try:
        thinking = _prompt(template, True)
        not_thinking = _prompt(template, False)
        if thinking == not_thinking:
            return thinking.rstrip().endswith(OPEN_THINK)
        return _prompt(template, None) == thinking if asked is None else asked
    except TemplateError:  # it needs something that only its own server provides
        return asked


def _prompt(template: str, thinking: bool | None) -> str:
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = json.dumps
    mode = {} if thinking is None else {"enable_thinking": thinking}
    return environment.from_string(_TRAINING_MARKS.sub("", template)).render(
        messages=[{"role": "user", "content": "?"}],
        add_generation_prompt=True,
        bos_token="",
        eos_token="",
        strftime_now=datetime.min.strftime,
        **mode,
    )
