"""The aggregates that are beyond the kernels whatever the data."""

from __future__ import annotations

from massively_duck.codegen.aggregates import registry
from massively_duck.plan.aggregates import needs_an_order
from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.expressions import AggregateCall
from massively_duck.plan.operators import Aggregate, Node

_REWRITES = {
    **dict.fromkeys(("fsum", "kahan_sum", "sumkahan"), "; use sum()"),
    "favg": "; use avg()",
    "approx_top_k": "; use GROUP BY with ORDER BY count(*) DESC and LIMIT",
}


def unsupported_aggregate(node: Node) -> NotAccelerated | None:
    calls = [call for _, call in node.aggregates] if isinstance(node, Aggregate) else []
    # A call with no order keeps the others from being split, so it is the one to name.
    for call in sorted(calls, key=needs_an_order, reverse=True):
        if why := _objection(call):
            return NotAccelerated("unsupported_aggregate", why)
    return None


def _objection(call: AggregateCall) -> str:
    name, definition = call.name, registry.AGGREGATES.get(call.name)
    if needs_an_order(call) and name not in _REWRITES:
        return f"The aggregate {name}() is left to DuckDB, as the order of rows decides it; give it an ORDER BY."
    if definition is None:
        return f"The aggregate {name}() is left to DuckDB{_REWRITES.get(name, '')}."
    if not call.type.can_be_resident:
        return f"{name}() giving {call.type.sql} is left to DuckDB."
    if not all(arg.type.can_be_resident for arg in call.args) or not definition.takes(call):
        return f"The aggregate {name}({', '.join(arg.type.name for arg in call.args)}) is not accelerated."
    return ""
