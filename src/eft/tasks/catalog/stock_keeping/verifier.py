from typing import Any

import numpy as np

from eft.tasks.checks import floats, require

_DAYS = 365
_DELIVERY_DAYS = 3
_HOLDING = 0.1  # a unit a day
_ORDERING = 40
_LOST_SALE = 5


def verify(answer: Any) -> float:
    threshold, amount = floats(answer, (2,), "the threshold and the amount").tolist()
    require(amount >= 0, "the amount may not be negative")
    stock = 50.0
    on_the_way = [0.0] * _DELIVERY_DAYS
    cost = 0.0
    for demand in np.random.RandomState(_DAYS).gamma(4, 2.5, _DAYS).tolist():
        stock += on_the_way.pop(0)
        sold = min(stock, demand)
        stock -= sold
        orders = stock + sum(on_the_way) < threshold
        on_the_way.append(amount if orders else 0.0)
        cost += _HOLDING * stock + _LOST_SALE * (demand - sold) + (_ORDERING if orders else 0)
    return cost / _DAYS
