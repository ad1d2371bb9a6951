"""Runs beside the candidate: rows of strings in and out, a DataFrame for the program."""

from typing import Any

import pandas as pd
import program


def reorder(columns: list[str], rows: list[list[str]], merges: list[list[str]]) -> Any:
    settings = {"early_stop": 100000, "row_stop": 4, "col_stop": 2, "distinct_value_threshold": 0.7}
    table = program.Evolved().reorder(pd.DataFrame(rows, columns=columns, dtype=object), col_merge=merges, **settings)[
        0
    ]
    return table.fillna("").astype(str).to_numpy().tolist()
