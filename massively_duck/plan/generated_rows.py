"""How many rows a VALUES list or a series has, which is known without making them."""

from __future__ import annotations

import math

from massively_duck.plan.expressions import Call, Const
from massively_duck.plan.literals import MICROSECONDS_PER_DAY, split_interval
from massively_duck.plan.operators import TableFunction, Values
from massively_duck.plan.types import INTERVAL

# They are made by DuckDB whenever a plan is lowered, and become part of it.
MOST_GENERATED_ROWS = 2**20
SERIES = ("range", "generate_series")


def generated_rows(node: Values | TableFunction) -> float:
    """Roughly, where a series steps by months or days. Infinite if it cannot be told."""
    if isinstance(node, Values):
        return len(node.rows)
    if node.name == "unnest":
        listed = node.args[0]
        return len(listed.args) if isinstance(listed, Call) and listed.name == "list_value" else math.inf
    numbers = [arg.value for arg in node.args if isinstance(arg, Const) and isinstance(arg.value, int)]
    if len(numbers) < len(node.args):
        return math.inf
    start, stop, step = (*(0,) * (len(numbers) == 1), *numbers, 1)[:3]
    if node.args[-1].type == INTERVAL:
        months, days, microseconds = split_interval(step)
        step = (30 * months + days) * MICROSECONDS_PER_DAY + microseconds
    return max((stop - start) / step, 0) + 1 if step else math.inf
