"""The aggregates that are beyond the kernels whatever the data."""

from __future__ import annotations

from massively_duck.codegen.aggregates import registry
from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.operators import Aggregate, Node


def unsupported_aggregate(node: Node) -> NotAccelerated | None:
    for _, call in node.aggregates if isinstance(node, Aggregate) else ():
        if call.order or call.name not in registry.AGGREGATES:
            form = " with ORDER BY" if call.order else ""
            return NotAccelerated("unsupported_aggregate", f"The aggregate {call.name}(){form} is left to DuckDB.")
        if not call.type.can_be_resident:
            return NotAccelerated("unsupported_aggregate", f"{call.name}() giving {call.type.sql} is left to DuckDB.")
        if not all(arg.type.can_be_resident for arg in call.args) or not registry.AGGREGATES[call.name].takes(call):
            types = ", ".join(arg.type.name for arg in call.args)
            return NotAccelerated("unsupported_aggregate", f"The aggregate {call.name}({types}) is not accelerated.")
    return None
