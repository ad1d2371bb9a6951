"""What kind of edit turned one Python program into another, as EvoPolicyGym's paper classes them."""

import ast
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal, get_args

import xxhash

from eft.identity import digest

Edit = Literal["synthesis", "parametric", "rollback", "retest"]
EDITS: tuple[Edit, ...] = get_args(Edit)
EditCounts = dict[Edit, dict[str, int]]  # for each kind, its "count" and how many of those were "imp"
Shape = tuple[str, str]  # hashes of the syntax tree without its numbers, and of the numbers

_ANY_COMMENT = re.compile(r"(#|//).*")
_C_COMMENT = re.compile(r"""^\s*//.*|(?<=[;{}]) +//[^"']*$""")  # a whole line, or what follows a statement


class History:
    """The programs that one search has seen. Comments and layout count for nothing."""

    def __init__(self) -> None:
        self._seen: set[Shape] = set()
        self.counts: EditCounts = {edit: {"count": 0, "imp": 0} for edit in EDITS}

    def add(self, before: Shape, after: Shape, improved: bool) -> Edit:
        self._seen.add(before)
        edit: Edit
        if after in self._seen:
            edit = "retest" if after == before else "rollback"
        else:
            edit = "parametric" if after[0] == before[0] else "synthesis"
        self._seen.add(after)
        self.counts[edit]["count"] += 1
        self.counts[edit]["imp"] += improved
        return edit


def same_program(before: str, after: str) -> bool:
    """Whether two programs differ only in comments, blank lines and space at the ends of lines."""
    old = before.strip().splitlines()
    new = after.strip().splitlines()
    # Most edits fail one of two loose tests of the changed lines alone, which are far quicker than parsing.
    removed = set(old).difference(new)
    if next(_without_comments(removed, _ANY_COMMENT), "") not in after:
        return False
    added = set(new).difference(old)
    if set(_without_comments(removed, _ANY_COMMENT)) != set(_without_comments(added, _ANY_COMMENT)):
        return False
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.dump(ast.parse(before)) == ast.dump(ast.parse(after))
    except (SyntaxError, ValueError, RecursionError, MemoryError):  # another language
        return list(_without_comments(old, _C_COMMENT)) == list(_without_comments(new, _C_COMMENT))


def _without_comments(lines: Iterable[str], comment: re.Pattern[str]) -> Iterator[str]:
    return filter(None, (comment.sub("", line).rstrip() for line in lines))


def shape(files: Mapping[str, bytes]) -> Shape:
    """A program's structure, and its numbers apart from that.

    Files other than Python's, such as weights, count as numbers.
    """
    tree: list[object] = []
    numbers: list[object] = []
    for name, content in sorted(files.items()):
        tree.append(name)
        if not name.endswith(".py"):
            numbers.append(xxhash.xxh3_128_hexdigest(content))
            continue
        try:
            with warnings.catch_warnings(action="ignore"):
                _flatten(ast.parse(content), tree, numbers)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            tree.append(xxhash.xxh3_128_hexdigest(content))
    return digest(tree), digest(numbers)


def _flatten(node: Any, tree: list[object], numbers: list[object]) -> None:
    signed = isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.UAdd | ast.USub)
    literal = node.operand if signed else node
    if isinstance(literal, ast.Constant) and type(literal.value) in (int, float, complex):
        tree.append("number")
        negative = signed and isinstance(node.op, ast.USub)
        numbers.append([negative, hex(literal.value) if type(literal.value) is int else repr(literal.value)])
    elif isinstance(node, ast.AST):
        tree.append(type(node).__name__)
        for field in node._fields:
            _flatten(getattr(node, field, None), tree, numbers)
    elif isinstance(node, list):
        tree.append(len(node))
        for item in node:
            _flatten(item, tree, numbers)
    else:
        tree.append(repr(node))
