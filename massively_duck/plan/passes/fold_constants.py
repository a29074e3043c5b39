"""Has DuckDB evaluate, in one call, the constant expressions that the import could not.

d < last_day(DATE '2024-02-03')   ->   d < DATE '2024-02-29'
"""

from __future__ import annotations

from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.evaluation import evaluate_constants
from massively_duck.plan.evaluator import Evaluator
from massively_duck.plan.expressions import INEXPRESSIBLE, Call, Const, Expr
from massively_duck.plan.logic import call
from massively_duck.plan.operators import Node
from massively_duck.plan.traverse import expressions, map_expressions, nodes, rewrite


def fold_constants(root: Node, evaluator: Evaluator) -> Node:
    found: list[Call] = []
    for node in nodes(root):
        for expr in expressions(node):
            _collect(expr, found)
    if not found:
        return root
    constants = list(dict.fromkeys(found))
    values = dict(zip(constants, evaluate_constants(constants, evaluator), strict=True))

    def fold(expr: Expr) -> Expr:
        if not isinstance(expr, Call):
            return expr
        return values.get(expr) or call(expr.name, [fold(arg) for arg in expr.args], expr.type)

    return rewrite(root, lambda node: map_expressions(node, fold))


def _collect(expr: Expr, found: list[Call]) -> bool:
    """Adds the largest constant parts whose values can be held, and says whether the whole is constant."""
    if not isinstance(expr, Call):
        return isinstance(expr, Const)
    if expr.name == INEXPRESSIBLE:  # Pruning has had its chance to remove it.
        why, reason = (str(arg.value) for arg in expr.args if isinstance(arg, Const))
        raise NotAccelerated(reason, why)
    start = len(found)
    constant = all([_collect(arg, found) for arg in expr.args]) and expr.name != "element"
    if constant and expr.type.can_be_resident:
        found[start:] = [expr]
    return constant
