"""A model's chat template: the text that is trained on, the thinking mode, and the tokens that end a turn."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from transformers import AutoTokenizer

from eft.errors import UserError, first_line

_DEFAULT = "{%- if enable_thinking is not defined %}{%- set enable_thinking = MODE %}{%- endif %}"
_ANY_DEFAULT = re.compile("^" + re.escape(_DEFAULT).replace("MODE", "(true|false)"))
_CUT = "<cut off here>"  # marks, within the template's text, where a reply's own ends
_QUESTION = [{"role": "user", "content": "?"}]


def load_tokenizer(folder: Path) -> Any:
    try:
        tokenizer = AutoTokenizer.from_pretrained(folder)
    except ValueError as error:
        raise UserError(f"cannot load a tokenizer from {folder} ({first_line(error)})") from None
    if not tokenizer.chat_template:
        raise UserError(f"{folder} has no chat template; use an instruction-tuned model")
    return tokenizer


def generation_prompt(tokenizer: Any, messages: list[dict[str, str]], thinking: bool | None = None) -> str:
    mode = {} if thinking is None else {"enable_thinking": thinking}
    return str(tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True, **mode))


def split_sample(tokenizer: Any, row: Mapping[str, Any]) -> tuple[str, str]:
    """The prompt as a server would build it, and the supervised text that follows.

    Thinking is on only for a sample that has reasoning. An empty think block is then part of the prompt, and
    the model is never taught to write one. A reply that was cut off ends where its text does.
    """
    mode = row["chat_template_kwargs"]
    prompt = generation_prompt(tokenizer, row["prompt"], mode["enable_thinking"])
    (reply,) = row["completion"]
    if has_no_end(row):
        last = "content" if reply["content"] else "reasoning_content"
        reply = {**reply, last: reply[last] + _CUT}
    whole = tokenizer.apply_chat_template([*row["prompt"], reply], tokenize=False, **mode)
    if not whole.startswith(prompt):
        raise UserError(
            f"the chat template of {tokenizer.name_or_path} writes one prompt for training and another for "
            "generation, so the model would be served with a prompt that it never saw"
        )
    supervised = whole[len(prompt) :]
    return prompt, supervised.rpartition(_CUT)[0] if has_no_end(row) else supervised


def has_no_end(row: Mapping[str, Any]) -> bool:
    """Whether a row's reply was cut off. Only KTO's negatives can be."""
    return row.get("outcome") == "cut_off"


def original_template(tokenizer: Any) -> str:
    return _ANY_DEFAULT.sub("", tokenizer.chat_template)


def set_default_thinking(tokenizer: Any, thinking: bool) -> None:
    """Make the trained mode the template's default, so that any server or scaffold uses it unasked."""
    tokenizer.chat_template = original_template(tokenizer)
    if generation_prompt(tokenizer, _QUESTION) != generation_prompt(tokenizer, _QUESTION, thinking):
        tokenizer.chat_template = _DEFAULT.replace("MODE", str(thinking).lower()) + tokenizer.chat_template


def end_of_turn(tokenizer: Any) -> int:
    """The token that the template puts after a reply. For Qwen3.5 it is not the config's end token."""
    marker = "<reply>"
    text = tokenizer.apply_chat_template([*_QUESTION, {"role": "assistant", "content": marker}], tokenize=False)
    after = tokenizer.encode(text.split(marker)[-1].strip(), add_special_tokens=False)
    if not after:
        raise UserError(f"the chat template of {tokenizer.name_or_path} has no token that ends a turn")
    return int(after[0])


def stop_tokens(tokenizer: Any, configured: int | list[int] | None) -> list[int]:
    others = configured if isinstance(configured, list) else [configured]
    tokens = [end_of_turn(tokenizer), tokenizer.eos_token_id, *others]
    return list(dict.fromkeys(token for token in tokens if token is not None))
