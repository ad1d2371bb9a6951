"""Lengths in tokens. Prepared data is independent of the model, so they are estimated from the size of the text."""

import re

BYTES_PER_TOKEN = 3.5  # of UTF-8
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
