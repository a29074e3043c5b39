"""Window calls."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from massively_duck.plan.bound.document import Json, require_unset
from massively_duck.plan.bound.grouping import aggregate_name
from massively_duck.plan.bound.scalars import ScalarImport, reject_collations
from massively_duck.plan.bound.values import import_type, import_value
from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.expressions import AggregateCall, Const, Ref
from massively_duck.plan.operators import FrameBound, WindowCall

_NAMES = "row_number rank percent_rank cume_dist ntile first_value last_value nth_value lead lag"
_FUNCTIONS = {f"WINDOW_{name.upper()}": name for name in _NAMES.split()} | {"WINDOW_RANK_DENSE": "dense_rank"}
_EXCLUSIONS = {"NO_OTHER": "", "CURRENT_ROW": "CURRENT ROW", "GROUP": "GROUP", "TIES": "TIES"}
_QUANTILES = {"median": "quantile_cont", "quantile_cont": "quantile_cont", "quantile_disc": "quantile_disc"}
_UNITS = ("ROWS", "RANGE", "GROUPS")


def import_window(entry: Json, columns: Sequence[Ref], scalars: ScalarImport) -> WindowCall:
    if entry["type"] == "WINDOW_AGGREGATE":
        name = aggregate_name(entry)
        if entry["distinct"]:
            reject_collations(entry["children"], name)
    elif entry["type"] in _FUNCTIONS:
        name = _FUNCTIONS[entry["type"]]
    else:
        raise NotAccelerated("unsupported_function", f"The window function {entry['type']} is not supported.")
    require_unset(entry, ("offset_expr", "default_expr"), f"The window function {name}()")
    function = AggregateCall(
        name,
        scalars.expressions(entry["children"], columns),
        import_type(entry["return_type"]),
        entry["distinct"],
        scalars.optional(entry["filters"], columns),
        order=scalars.order(entry["arg_orders"], columns),
    )
    return WindowCall(
        _with_fraction(function, entry),
        scalars.expressions(entry["partitions"], columns),
        scalars.order(entry["orders"], columns),
        next((unit for unit in _UNITS if entry["start"].endswith(unit) or entry["end"].endswith(unit)), "ROWS"),
        _bound(entry["start"], entry["start_expr"], columns, scalars),
        _bound(entry["end"], entry["end_expr"], columns, scalars),
        _EXCLUSIONS[entry["exclude_clause"]],
        entry["ignore_nulls"],
    )


def _with_fraction(function: AggregateCall, entry: Json) -> AggregateCall:
    """One quantile of numbers, in the form that it has in a grouping."""
    if function.name not in _QUANTILES or not (function.type.is_exact_number or function.type.is_float):
        return function
    data = entry["function_data"]
    (fraction,) = map(import_value, data["quantiles"])
    if data["desc"] or not isinstance(fraction, Const):
        return function
    return replace(function, name=_QUANTILES[function.name], args=function.args[:1], fraction=fraction)


def _bound(kind: str, offset: Json | None, columns: Sequence[Ref], scalars: ScalarImport) -> FrameBound:
    """`kind` is such as UNBOUNDED_PRECEDING, CURRENT_ROW_RANGE or EXPR_FOLLOWING_ROWS."""
    words = kind.split("_")
    if offset is None:
        return FrameBound(" ".join(words[:2]))
    if kind.endswith("RANGE"):  # The plan holds the bound itself: the sort key plus or minus the offset.
        if offset["type"] != "BOUND_FUNCTION" or offset["qname"]["path"][-1] not in ("+", "-"):
            raise NotAccelerated(
                "unsupported_expression", "A RANGE frame is left to DuckDB unless its offsets have one type; cast them."
            )
        offset = offset["children"][1]
    return FrameBound(words[1], scalars.optional(offset, columns))
