"""Gives a series one form: a table function if it is made from constants, and otherwise the UNNEST of a list.

SELECT unnest(range(3))   ->   FROM range(3)
"""

from __future__ import annotations

from massively_duck.plan.decline import NeedsConstant, NotAccelerated
from massively_duck.plan.expressions import Call, Const, Expr, parameters
from massively_duck.plan.generated_rows import MOST_GENERATED_ROWS, SERIES, generated_rows
from massively_duck.plan.literals import split_interval
from massively_duck.plan.operators import ONE_ROW, Node, TableFunction
from massively_duck.plan.remainder import LateralSeries, Unnest
from massively_duck.plan.traverse import contains, rewrite
from massively_duck.plan.types import INTERVAL


def generate_series(root: Node) -> Node:
    return rewrite(root, _in_one_form) if contains(root, Unnest) else root


def _in_one_form(node: Node) -> Node:
    if not (isinstance(node, Unnest) and len(node.lists) == 1):
        return node
    ((element, series),) = node.lists
    is_lateral, is_constant = isinstance(node, LateralSeries), node.input == ONE_ROW
    if not isinstance(series, Call):
        return node
    if is_constant and series.name == "list_value" and element.type.can_be_resident and not parameters(series):
        return TableFunction((element,), "unnest", (series,))
    if series.name not in SERIES:
        return node
    if varying := parameters(*(series.args if is_constant else series.args[2:] * is_lateral)):
        raise NeedsConstant(*(each.index for each in varying))
    advances = all(map(_advances, series.args[2:]))
    if is_lateral and not advances:  # The table function raises for some steps where the list is empty.
        detail = f"{series.name}() of columns is supported only with a constant step that is not zero."
        raise NotAccelerated("unsupported_operator", detail)
    table = TableFunction((element,), series.name, series.args)
    if is_constant and advances and generated_rows(table) <= MOST_GENERATED_ROWS:
        return table
    return Unnest(node.input, node.lists)


def _advances(step: Expr) -> bool:
    if not (isinstance(step, Const) and isinstance(step.value, int)):
        return False
    parts = split_interval(step.value) if step.type == INTERVAL else (step.value,)
    return any(part > 0 for part in parts) != any(part < 0 for part in parts)
