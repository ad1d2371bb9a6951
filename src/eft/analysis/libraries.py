"""Which libraries a Python or C++ program imports, and which of their routines it calls.

A report reads tens of thousands of programs, some of them broken, so this matches patterns and parses only the imports.
Each pattern begins with fixed text, which makes it many times quicker.
"""

import ast
import re
from functools import lru_cache

_PYTHON_COMMENT = re.compile(r"#.*")
_IMPORT = re.compile(r"import[ \t]+(?:\([^()]*\)|(?:[^\n;\\]|\\\n)*)")
_METHOD = re.compile(r"""method\s*=\s*["']([\w-]{1,30})["']""")
_INCLUDE = re.compile(r"""#include\s*<([\w./+-]{1,60})>""")
_CPP_COMMENT = re.compile(r"//.*|/\*.*?(?:\n.*?)*?\*/")
_STANDARD_CALL = re.compile(r"std::[\w:]{1,60}(?=\()")


def libraries_and_routines(code: str) -> tuple[set[str], set[str]]:
    """Such as scipy, and scipy.optimize.minimize. A choice such as `method="SLSQP"` counts as a routine."""
    if headers := _INCLUDE.findall(code):
        return {f"<{header}>" for header in headers}, set(_STANDARD_CALL.findall(_CPP_COMMENT.sub("", code)))
    for quotes in ('"""', "'''"):
        code = "".join(code.split(quotes)[::2])
    code = _PYTHON_COMMENT.sub("", code)
    imported: dict[str, str] = {}
    for match in _IMPORT.finditer(code):
        start_of_line = code.rfind("\n", 0, match.start()) + 1
        imported.update(_bound_by(code[start_of_line : match.end()].strip()))
    routines = {
        target + attributes for name, target in imported.items() for attributes in _calls_of(name).findall(code)
    }
    if routines:
        routines.update(f"method={method}" for method in _METHOD.findall(code))
    return {target.partition(".")[0] for target in imported.values()}, routines


@lru_cache(maxsize=4096)
def _bound_by(statement: str) -> tuple[tuple[str, str], ...]:
    """Each name that an import binds, with what it stands for. Nothing if the text is no import."""
    try:
        node = ast.parse(statement).body[-1] if statement.startswith(("import", "from")) else None
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return ()
    if isinstance(node, ast.Import):
        return tuple((each.asname or each.name, each.name) for each in node.names)
    if isinstance(node, ast.ImportFrom) and not node.level:
        return tuple((each.asname or each.name, f"{node.module}.{each.name}") for each in node.names)
    return ()


@lru_cache(maxsize=4096)
def _calls_of(name: str) -> re.Pattern[str]:
    """Finds calls of the name or of its attributes, and captures the attributes."""
    escaped = re.escape(name)
    return re.compile(rf"{escaped}(?<![\w.]{escaped})((?:\.\w{{1,60}}){{0,5}})\(")
