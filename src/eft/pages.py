"""Renders the Markdown and HTML templates that lie beside the code that fills them."""

import re
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from eft.terminal import printable

_MARKUP = re.compile(r"[\\`*\[\]|~$#!]|(?<![^\W_])_|_(?![^\W_])")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def cell(value: object) -> str:
    """Any text as one line of Markdown that shows just that text."""
    return _MARKUP.sub(lambda match: "\\" + match[0], " ".join(str(value).split())).translate(_ENTITIES)


def render(template: Path, **values: Any) -> str:
    """Fill a template in. It may extend or import the others in its folder."""
    environment = Environment(
        loader=FileSystemLoader(template.parent),
        autoescape=".html" in template.suffixes,
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["cell"] = cell
    return printable(environment.get_template(template.name).render(values))
