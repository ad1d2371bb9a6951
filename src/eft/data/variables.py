"""Finds the variables of a Python program that can take another name without changing what it does."""

import ast
import builtins
import keyword
import re
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field

WORD = re.compile(r"[^\W\d]\w*")
# Beside Python's own words: prefixes of strings, and the words of markers, fences and the example of an edit.
_ALSO_RESERVED = "self cls rb br fr rf SEARCH REPLACE EVOLVE BLOCK START END python py old new line".split()
RESERVED = frozenset([*keyword.kwlist, *keyword.softkwlist, *dir(builtins), *_ALSO_RESERVED])
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


@dataclass
class _Uses:
    """How the programs use their names."""

    local: set[str] = field(default_factory=set)  # bound inside a function
    at_top: set[str] = field(default_factory=set)  # bound in the module
    read: set[str] = field(default_factory=set)
    fixed: set[str] = field(default_factory=set)  # used somewhere as anything but a variable of the program's own


def variables(programs: Iterable[str]) -> set[str]:
    """The names that all of these programs use as variables alone, so that every such word may be replaced.

    Programs that are not Python add none. Names of one letter stay, as text is full of them.
    """
    uses = _Uses()
    for program in programs:
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(program)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            continue
        _collect(tree, uses)
    # A global that the program never reads is there for the task to read.
    names = (uses.local | uses.at_top) - (uses.at_top - uses.read) - uses.fixed - RESERVED
    return {name for name in names if len(name) > 1 and name.isascii() and not name.startswith("__")}


def _collect(tree: ast.Module, uses: _Uses) -> None:
    waiting: list[tuple[ast.AST, str]] = [(tree, "module")]
    while waiting:
        node, scope = waiting.pop()
        match node:
            case ast.Expr(ast.Constant(str())):
                continue  # a docstring
            case ast.Name(name, ast.Load()):
                uses.read.add(name)
            case ast.Name(name) | ast.ExceptHandler(name=str(name)):
                # What a class's body binds is an attribute.
                {"module": uses.at_top, "class": uses.fixed, "function": uses.local}[scope].add(name)
            case ast.Constant(str() | bytes() as text):
                uses.fixed.update(WORD.findall(text if isinstance(text, str) else text.decode("latin-1")))
            case ast.Attribute(attr=name) | ast.keyword(str(name)):
                uses.fixed.add(name)
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                uses.fixed.add(name)
            case ast.MatchClass(kwd_attrs=names):
                uses.fixed.update(names)
            case ast.Import() | ast.ImportFrom():
                uses.fixed.update(WORD.findall(ast.unparse(node)))
        if isinstance(node, _FUNCTIONS):
            parameters = {each.arg for each in ast.iter_child_nodes(node.args) if isinstance(each, ast.arg)}
            # The task may call any function that it can reach, and pass arguments by name.
            (uses.local if scope == "function" else uses.fixed).update(parameters)
            scope = "function"
        elif isinstance(node, ast.ClassDef):
            scope = "class"
        waiting.extend((child, scope) for child in ast.iter_child_nodes(node))
