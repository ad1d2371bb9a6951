"""Estimated lengths in tokens, for where there is no tokenizer: in prepared data, and in forecasts of cost."""

import re

BYTES_PER_TOKEN = 3.5  # of UTF-8
# The mean lengths of the paper's transitions.
PAPER_PROMPT_TOKENS = 8902
PAPER_REPLY_TOKENS = 6865
_TO_LAST_SENTENCE = re.compile(r".*(?:[.!?](?=\s)|[。\n])", re.DOTALL)


def estimated_tokens(size_in_bytes: int) -> int:
    return round(size_in_bytes / BYTES_PER_TOKEN)


def capped(text: str, tokens: int) -> str:
    """The start of the text, up to the last end of a sentence or a line that fits."""
    encoded = text.encode(errors="replace")
    limit = int(tokens * BYTES_PER_TOKEN)
    if len(encoded) <= limit:
        return text
    start = encoded[:limit].decode(errors="ignore")
    sentences = _TO_LAST_SENTENCE.match(start)
    return (sentences[0] if sentences else start).rstrip()
