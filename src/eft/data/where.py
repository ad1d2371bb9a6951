"""`where=`: a condition on the columns of prepared rows.

Python's parser reads the text, and the tree is turned into a function of a row from the few forms allowed here.
Nothing in it is compiled or run.
"""

import ast
import operator
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NoReturn

from eft.errors import UserError

COLUMNS: dict[str, type] = {
    "task": str,
    "domain": str,
    "run": str,
    "conversation": str,
    "id": str,
    "parent_id": str,
    "iteration": int,
    "mode": str,
    "outcome": str,
    "parent_score": float,
    "child_score": float,
    "gain": float,
    "quality": float,
    "on_best_lineage": bool,
}
_VALUES = {"outcome": ("imp", "nc", "reg", "broken", "cut_off"), "mode": ("diff", "rewrite")}
_KINDS = {str: "text", int: "a number", float: "a number", bool: "true or false", type(None): "None"}
_WORDS = {"true": True, "false": False, "null": None}  # as the rest of a command line spells them
_ORDERS = {ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge}
_ARITHMETIC = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Mod: operator.mod,
}
_MOST_DEPTH = 100

Row = Mapping[str, Any]
Condition = Callable[[Row], bool]


@dataclass(frozen=True)
class Where:
    """A checked expression, and the columns that it reads."""

    holds: Condition
    columns: frozenset[str]

    @classmethod
    def parse(cls, text: str) -> "Where":
        reader = _ExpressionReader(text)
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(text.strip(), mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            reader.refuse(f"{getattr(error, 'msg', 'cannot be read')}; an example is gain > 0.01 and outcome == 'imp'")
        if _is_deeper(tree, _MOST_DEPTH):
            reader.refuse("it is nested too deeply")
        holds = reader.condition(tree)
        if not reader.columns:
            reader.refuse(f"it names no column; they are {', '.join(COLUMNS)}")
        return cls(holds, frozenset(reader.columns))


def _is_deeper(node: ast.AST, levels: int) -> bool:
    return levels == 0 or any(_is_deeper(child, levels - 1) for child in ast.iter_child_nodes(node))


@dataclass(frozen=True)
class _Term:
    """A part of an expression."""

    text: str
    kind: str  # one of _KINDS
    of: Callable[[Row], Any]  # None where a value is missing
    is_constant: bool = False


class _ExpressionReader:
    """Checks the names and types in an expression's tree, and builds the function that it stands for."""

    def __init__(self, text: str) -> None:
        self._text = text
        self.columns: set[str] = set()

    def refuse(self, problem: str) -> NoReturn:
        raise UserError(f"where={self._text}: {problem}") from None

    def condition(self, node: ast.expr) -> Condition:
        return self._of_kind(node, bool)

    def _of_kind(self, node: ast.expr, wanted: type) -> Callable[[Row], Any]:
        term = self._term(node)
        if term.kind != _KINDS[wanted]:
            self.refuse(f"{term.text} is {term.kind}, where {_KINDS[wanted]} is needed")
        return term.of

    def _term(self, node: ast.expr) -> _Term:
        text = ast.get_source_segment(self._text.strip(), node) or ""
        match node:
            case ast.Constant(value) if type(value) in _KINDS:
                return _Term(text, _KINDS[type(value)], lambda _: value, is_constant=True)
            case ast.Name(name) if name in _WORDS:
                return _Term(text, _KINDS[type(_WORDS[name])], lambda _: _WORDS[name], is_constant=True)
            case ast.Name(name) if name in COLUMNS:
                self.columns.add(name)
                return _Term(name, _KINDS[COLUMNS[name]], operator.itemgetter(name))
            case ast.Name(name):
                self.refuse(f"there is no column {name}, and text needs quotes. The columns are {', '.join(COLUMNS)}")
            case ast.BoolOp(op, values):
                parts = [self.condition(value) for value in values]
                combine = all if isinstance(op, ast.And) else any
                return _Term(text, _KINDS[bool], lambda row: combine(part(row) for part in parts))
            case ast.UnaryOp(ast.Not(), operand):
                inner = self.condition(operand)
                return _Term(text, _KINDS[bool], lambda row: not inner(row))
            case ast.UnaryOp(ast.USub(), operand):
                return _Term(text, _KINDS[float], _calculated(operator.neg, self._of_kind(operand, float)))
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                operands = self._of_kind(left, float), self._of_kind(right, float)
                return _Term(text, _KINDS[float], _calculated(_ARITHMETIC[type(op)], *operands))
            case ast.Compare(left, ops, others):
                pairs = zip(ops, pairwise([left, *others]), strict=True)
                links = [self._comparison(first, op, second) for op, (first, second) in pairs]
                return _Term(text, _KINDS[bool], lambda row: all(link(row) for link in links))
        self.refuse(
            f"{text} is not allowed; use columns, numbers, quoted text, + - * / %, comparisons, in, and, or, not"
        )

    def _comparison(self, left: ast.expr, op: ast.cmpop, right: ast.expr) -> Condition:
        if type(op) in _ORDERS:
            ordered = _calculated(_ORDERS[type(op)], self._of_kind(left, float), self._of_kind(right, float))
            return lambda row: bool(ordered(row))
        test = self._membership(left, right) if isinstance(op, ast.In | ast.NotIn) else self._equality(left, right)
        return test if isinstance(op, ast.In | ast.Eq | ast.Is) else lambda row: not test(row)

    def _membership(self, left: ast.expr, right: ast.expr) -> Condition:
        """Whether a value is in a list, or a text is part of another."""
        if isinstance(right, ast.List | ast.Tuple | ast.Set):
            self._term(left)  # checked even if the list is empty
            options = [self._equality(left, option) for option in right.elts]
            return lambda row: any(option(row) for option in options)
        contains = _calculated(operator.contains, self._of_kind(right, str), self._of_kind(left, str))
        return lambda row: bool(contains(row))

    def _equality(self, left: ast.expr, right: ast.expr) -> Condition:
        first = self._term(left)
        second = self._term(right)
        if first.kind != second.kind and _KINDS[type(None)] not in (first.kind, second.kind):
            self.refuse(f"{first.text} is {first.kind}, and {second.text} is {second.kind}")
        for column, value in ((first, second), (second, first)):
            if column.text in _VALUES and value.is_constant and value.of({}) not in _VALUES[column.text]:
                self.refuse(f"{column.text} is never {value.text}, but one of {', '.join(_VALUES[column.text])}")
        return lambda row: bool(first.of(row) == second.of(row))


def _calculated(operation: Callable[..., Any], *operands: Callable[[Row], Any]) -> Callable[[Row], Any]:
    """The operation on a row's values. The result is missing if one of them is, or on a division by 0."""

    def calculate(row: Row) -> Any:
        values = [operand(row) for operand in operands]
        try:
            return None if None in values else operation(*values)
        except ArithmeticError:
            return None

    return calculate
