"""Reading prompts and replies: the reasoning, the edit, and the program that a prompt shows."""

import re
from dataclasses import replace
from pathlib import Path

from eft.identity import digest_folder
from eft.records import Reply

SEARCH = "<<<<<<< SEARCH"
DIVIDER = "======="
REPLACE = ">>>>>>> REPLACE"
OPEN_THINK = "<think>"
FENCE = "```"
_THINK_TAGS = (OPEN_THINK, "</think>")
# What other families of models, and their servers, put around the reasoning.
_OTHER_TAGS = {
    "<thought>": "</thought>",
    "<thinking>": "</thinking>",
    "<reasoning>": "</reasoning>",
    "<seed:think>": "</seed:think>",
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "<|channel>thought": "<channel|>",
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
}

_CURRENT_PROGRAM = re.compile(r"# Current (?:Program|Solution)\n```[^\n]*\n(.*)\n```\s*\n# Task", re.DOTALL)


class BadReply(Exception):
    """The reply gives no child."""


def normalise(reply: Reply) -> Reply:
    """Put the reasoning in `reasoning` and the answer in `content`, whichever way the server sent them."""
    content = reply.content
    reasoning = reply.reasoning.strip()
    finish_reason = reply.finish_reason
    start = content.lstrip()
    opening, closing = next((tags for tags in _OTHER_TAGS.items() if start.startswith(tags[0])), _THINK_TAGS)
    opened = start.startswith(opening)
    if opened or not reasoning:
        end = _end_of_reasoning(content, closing, opened)
        if end is not None:
            reasoning = content[:end]
            content = content[end + len(closing) :]
        elif opened:
            reasoning = content
            content = ""
            finish_reason = "length"
    reasoning = reasoning.strip().removeprefix(opening).removesuffix(closing).strip()
    return replace(reply, content=content.strip(), reasoning=reasoning, finish_reason=finish_reason)


def _end_of_reasoning(text: str, closing: str, opened: bool) -> int | None:
    """The first closing tag that is not merely quoted, or part of the answer's code."""
    start = text.find(closing)
    while start >= 0:
        before = text[start - 1 : start]
        after = text[start + len(closing) :][:1]
        quoted = before == after and before in ("'", '"', "`")
        alone = before in ("", "\n") and after in ("", "\r", "\n")
        if alone or not (quoted or (not opened and _ends_inside_code(text[:start]))):
            return start
        start = text.find(closing, start + 1)
    return None


def _ends_inside_code(text: str) -> bool:
    if SEARCH in text:
        return text.rfind(SEARCH) > text.rfind(REPLACE)
    return text.count(FENCE) % 2 == 1


def is_cut_off(reply: Reply) -> bool:
    """Whether a reply ended early. Most logs lack the finish reason; there, an unclosed edit or code block shows it."""
    if reply.finish_reason is not None:
        return reply.finish_reason == "length"
    return not reply.content or _ends_inside_code(reply.content)


def digest_templates(folder: Path) -> str:
    """A hash of a folder of prompt templates in OpenEvolve's form."""
    return digest_folder(folder, [*folder.glob("*.txt"), *folder.glob("fragments.json")])


def current_program(user: str) -> str | None:
    """The parent, as OpenEvolve's and SkyDiscover's default prompts show it."""
    match = _CURRENT_PROGRAM.search(user)
    return match[1] if match else None


def apply_reply(
    parent: str, answer: str, rewrite: bool, language: str = "python", partly: bool = False
) -> tuple[str, str]:
    """The child, and OpenEvolve's summary of the change.

    An edit applies whole or not at all, unless `partly` asks for OpenEvolve's way of skipping unmatched blocks.
    """
    from openevolve.utils import code_utils  # half a second to import, and most logs hold the child

    if rewrite:
        if FENCE not in answer:
            raise BadReply("no code block in the reply")
        return code_utils.parse_full_rewrite(answer, language), "Full rewrite"
    try:
        blocks = code_utils.extract_diffs(answer)
    except ValueError as error:
        raise BadReply(str(error)) from None
    if not blocks:
        raise BadReply("no SEARCH/REPLACE block in the reply")
    child, applied = code_utils.apply_diff_blocks(parent, blocks)
    if applied < len(blocks) and not partly:
        raise BadReply(f"{len(blocks) - applied} of {len(blocks)} SEARCH blocks match nothing in the parent")
    return child, code_utils.format_diff_summary(blocks)
