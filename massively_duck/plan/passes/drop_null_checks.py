"""Drops the handling of NULLs that the statistics rule out. Most of what NOT IN needs goes with it.

a.k IS NOT DISTINCT FROM b.k AND b.k IS NOT NULL   ->   a.k = b.k
"""

from __future__ import annotations

from dataclasses import replace

from massively_duck.plan.expressions import FALSE, TRUE, Call, Expr
from massively_duck.plan.logic import call
from massively_duck.plan.operators import Join, Node
from massively_duck.plan.properties import NeverNull, has_value
from massively_duck.plan.statistics import Statistics
from massively_duck.plan.traverse import expressions, map_expressions, rewrite

_NULL_TESTS = {"is_null": FALSE, "is_not_null": TRUE}
_PLAIN_FORMS = {"is_distinct": "<>", "is_not_distinct": "="}
_NULL_AWARE = {*_NULL_TESTS, *_PLAIN_FORMS}


def _has_test(expr: Expr) -> bool:
    return type(expr) is Call and (expr.name in _NULL_AWARE or any(map(_has_test, expr.args)))


def drop_null_checks(root: Node, statistics: Statistics) -> Node:
    never_null = NeverNull(statistics)

    def simplify_node(node: Node) -> Node:
        has_test = any(map(_has_test, expressions(node)))
        if not has_test and not (isinstance(node, Join) and any(key.nulls_equal for key in node.keys)):
            return node
        present = set().union(*map(never_null.columns, node.inputs))

        def simplify(expr: Expr) -> Expr:
            if not isinstance(expr, Call):
                return expr
            if expr.name in _NULL_TESTS and has_value(expr.args[0], present):
                return _NULL_TESTS[expr.name]
            is_plain = expr.name in _PLAIN_FORMS and all(has_value(arg, present) for arg in expr.args)
            return call(_PLAIN_FORMS[expr.name] if is_plain else expr.name, list(map(simplify, expr.args)), expr.type)

        if isinstance(node, Join):
            keys = (
                replace(key, nulls_equal=False)
                if has_value(key.left, present) or has_value(key.right, present)
                else key
                for key in node.keys
            )
            node = replace(node, keys=tuple(keys))
        return map_expressions(node, simplify)

    return rewrite(root, simplify_node)
