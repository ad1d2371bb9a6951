"""Runs beside the candidate: models go in as objects and come out as their positions."""

from dataclasses import dataclass
from typing import Any

import program


@dataclass
class Model:
    model_name: str
    model_size: int
    req_rate: int
    slo: int
    cur_gpu_id: int


def place_all(cases: list[tuple[int, list[tuple[int, int, int]]]]) -> list[Any]:
    answers = []
    for gpus, fields in cases:
        models = [Model(f"model_{number}", *values, number) for number, values in enumerate(fields)]
        numbers = {model.model_name: number for number, model in enumerate(models)}
        placement = program.compute_model_placement(gpus, models)
        answers.append([[numbers[model.model_name], gpu] for gpu, placed in placement.items() for model in placed])
    return answers
