"""The windows that are beyond the kernels whatever the data."""

from __future__ import annotations

from massively_duck.codegen.aggregates.support import unsupported_aggregate
from massively_duck.physical.windows.aggregates import AGGREGATES
from massively_duck.physical.windows.functions import FUNCTIONS, OF_PEERS
from massively_duck.plan.aggregates import IGNORE_ORDER
from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.expressions import Expr, Ref, refs
from massively_duck.plan.operators import Aggregate, Node, Window, WindowCall


def unsupported_window(node: Node) -> NotAccelerated | None:
    for ref, call in node.calls if isinstance(node, Window) else ():
        if obstacle := _obstacle(node, ref, call):
            return obstacle
    return None


def is_ordered(call: WindowCall) -> bool:
    return any(refs(key.expr) for key in call.order)


def is_of_partition(call: WindowCall) -> bool:
    """Whether it is an aggregate of its whole partition, in any order."""
    bounds = call.start, call.end
    is_whole = all(bound.words.startswith("UNBOUNDED") for bound in bounds) or (
        call.unit != "ROWS" and not is_ordered(call) and not any(bound.offset for bound in bounds)
    )
    name = call.function.name
    return is_whole and (name in IGNORE_ORDER or (name in ("arg_min", "arg_max") and not is_ordered(call)))


def takes_frames(call: WindowCall) -> bool:
    """Whether it can be computed over sorted rows."""
    function = call.function
    if function.name in AGGREGATES:
        is_extreme = function.name in ("min", "max")
        takes_type = not is_extreme or function.type.name != "INTERVAL"
        return takes_type and (is_extreme or not function.distinct) and _takes_arguments(call)
    return function.name in FUNCTIONS


def _takes_arguments(call: WindowCall) -> bool:
    name, args = call.function.name, call.function.args
    if name in ("sum", "avg"):
        return args[0].type.is_exact_number or args[0].type.is_float or args[0].type.name == "BOOLEAN"
    return name not in ("min", "max") or len(args) == 1


def _obstacle(node: Node, ref: Ref, call: WindowCall) -> NotAccelerated | None:
    function, name = call.function, call.function.name
    if function.order:
        return _refusal(f"{name}() with an ORDER BY among its arguments is left to DuckDB in a window.")
    if call.exclude:
        return _refusal(f"{name}() over a frame with EXCLUDE {call.exclude} is left to DuckDB.")
    if name.startswith("quantile") and function.fraction is None:
        return _refusal(f"In a window, {name}() is accelerated only for numbers and one fraction from 0 to 1.")
    grouping = Aggregate(node.inputs[0], (), ((ref, function),))
    if is_of_partition(call):
        return unsupported_aggregate(grouping)
    if not takes_frames(call):
        types = ", ".join(arg.type.name for arg in function.args)
        what = "A median or quantile" if function.fraction else f"{name}({'DISTINCT ' * function.distinct}{types})"
        served = name in IGNORE_ORDER and not unsupported_aggregate(grouping)
        hint = " Over whole partitions, with no ORDER BY or frame in the window, it is accelerated." * served
        return NotAccelerated("unsupported_aggregate", f"{what} over a window's frame is left to DuckDB.{hint}")
    if not is_ordered(call) and name not in OF_PEERS:
        return NotAccelerated(
            "unsupported_order",
            f"{name}() over a window with no ORDER BY follows the order in which DuckDB reads the rows. "
            "Give the window an ORDER BY.",
        )
    for offset in (call.start.offset, call.end.offset) if call.unit == "RANGE" else ():
        if offset is not None and not _adds_to(key := call.order[0].expr, offset):
            return _refusal(
                f"A RANGE frame over {key.type.name} with an offset of {offset.type.name} is left to DuckDB."
            )
    return None


def _adds_to(key: Expr, offset: Expr) -> bool:
    """Whether their sum has the key's type."""
    if key.type.name == "DATE":
        return offset.type.name == "INTEGER"
    if key.type.is_exact_number or key.type.is_float:
        return (key.type.name, key.type.scale) == (offset.type.name, offset.type.scale)
    return offset.type.name == "INTERVAL" and key.type.name in ("TIMESTAMP", "TIMESTAMPTZ", "TIME", "INTERVAL")


def _refusal(detail: str) -> NotAccelerated:
    return NotAccelerated("unsupported_operator", detail)
