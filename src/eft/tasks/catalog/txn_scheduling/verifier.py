import ast
from pathlib import Path
from typing import Any

from eft.errors import UserError
from eft.tasks.catalog.txn_scheduling.txn_simulator import Workload
from eft.tasks.checks import permutation, require

NAMES = ("WORKLOAD_1", "WORKLOAD_2", "WORKLOAD_3")


def modules(files: list[Path]) -> dict[str, str]:
    return {"workloads.py": "".join(f"{name} = {text!r}\n" for name, text in _workloads(files[0]).items())}


def verify(answer: Any, files: list[Path]) -> float:
    orders = answer[1] if isinstance(answer, list) and len(answer) == 2 else None
    require(isinstance(orders, list) and len(orders) == len(NAMES), "return (total, three orders)")
    workloads = map(Workload, _workloads(files[0]).values())
    pairs = zip(workloads, answer[1], strict=True)
    total = sum(each.get_opt_seq_cost(permutation(order, each.num_txns, "an order").tolist()) for each, order in pairs)
    return 1e6 / (1 + total)


def _workloads(path: Path) -> dict[str, str]:
    """The file is parsed, never run."""
    try:
        assignments = [node for node in ast.parse(path.read_bytes()).body if isinstance(node, ast.Assign)]
        values = {ast.unparse(node.targets[0]): node.value for node in assignments}
        return {name: ast.literal_eval(values[name]) for name in NAMES}
    except (SyntaxError, KeyError, ValueError):
        raise UserError(f"{path} must set {', '.join(NAMES)} to strings") from None
