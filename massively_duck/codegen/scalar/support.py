"""The expressions that are beyond the kernels whatever the data."""

from __future__ import annotations

from massively_duck.codegen.scalar import dispatch
from massively_duck.codegen.scalar.value_tables import varying_argument
from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.expressions import Call, Ref, refs, walk
from massively_duck.plan.operators import Node
from massively_duck.plan.traverse import expressions
from massively_duck.plan.types import SqlType


def unsupported_expression(node: Node) -> NotAccelerated | None:
    roots = expressions(node)
    for expr in (*node.output, *roots):
        if not expr.type.can_be_resident:
            return NotAccelerated("unsupported_type", f"Kernels hold no values of type {expr.type.sql}.")
    for expr in (part for root in roots for part in walk(root)):
        if isinstance(expr, Ref) and not expr.type.can_be_resident:
            return NotAccelerated("unsupported_type", f"Kernels hold no values of type {expr.type.sql}.")
        # A constant that has not been folded, such as a list, is tabulated with the call around it.
        if isinstance(expr, Call) and not _may_be_native(expr) and refs(expr) and not _may_be_tabulated(expr):
            return dispatch.refusal(expr)
    return None


def _may_be_native(call: Call) -> bool:
    if call.name in ("cast", "try_cast") and "VARCHAR" in (call.type.name, call.args[0].type.name):
        return False
    return dispatch.is_native(call.name)


def _may_be_tabulated(call: Call) -> bool:
    argument, columns = varying_argument(call), refs(call)
    candidates = [*(columns if len(columns) == 1 else ()), *([argument] if argument else ())]
    return any(_may_have_few_values(expr.type) for expr in candidates)


def _may_have_few_values(sql_type: SqlType) -> bool:
    return not sql_type.is_float and sql_type.name not in ("INTERVAL", "UUID")
