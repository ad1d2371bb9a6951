"""The makespan of an order of transactions. The candidate and the verifier each load their own copy."""

import json
from collections.abc import Iterable


class Workload:
    def __init__(self, text: str) -> None:
        steps = [transaction.split() for transaction in json.loads(text).values()]
        self.num_txns = len(steps)
        self._lengths = [len(each) for each in steps]
        self.txns = [[(step[0], step[2:], tick) for tick, step in enumerate(each) if step != "*"] for each in steps]

    def get_opt_seq_cost(self, order: Iterable[int]) -> int:
        written: dict[str, int] = {}  # the last tick at which each key was written, and was used at all
        used: dict[str, int] = {}
        makespan = 0
        for number in order:
            operations = self.txns[number]
            waits = [(used if kind == "w" else written).get(key, 0) + 1 - tick for kind, key, tick in operations]
            start = max([1, *waits])
            for kind, key, tick in operations:
                used[key] = max(used.get(key, 0), start + tick)
                if kind == "w":
                    written[key] = max(written.get(key, 0), start + tick)
            makespan = max(makespan, start + self._lengths[number] - 1)
        return makespan
