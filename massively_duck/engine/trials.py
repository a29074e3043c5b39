"""Finds out whether kernels can compute one call from some columns, by lowering it alone."""

from __future__ import annotations

from dataclasses import replace

from massively_duck.codegen.scalar.floats import LIBRARY_FUNCTIONS
from massively_duck.codegen.scalar.support import has_kernel
from massively_duck.codegen.scalar.value_tables import MAX_ENTRIES
from massively_duck.physical.builder import Circumstances
from massively_duck.physical.lowering import lower
from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.expressions import AggregateCall, Call, Ref, refs
from massively_duck.plan.operators import Aggregate, Scan
from massively_duck.plan.types import BIGINT, VARCHAR
from massively_duck.storage.column import Layout, TableLayout

# Kernels have these for some arguments only, or build their results anew in each run.
_PARTLY_NATIVE = frozenset({"strftime", "trim", "ltrim", "rtrim", "lower", "upper", "replace", "||", "concat"})
_TAKE_CONSTANTS = frozenset({"~~", "like_escape", "not_like_escape", "substring", "left", "right"})
# A longer value table must take DuckDB only a small share of the time that the function of every row would.
_SHORT_TABLE, _ROWS_AN_ENTRY = 2**18, 16


def may_lack(call: Call) -> bool:
    """Whether the call may need a value table, and so few values, in a way that is worth a look at the data."""
    if call.name in ("cast", "try_cast"):
        source = call.args[0].type
        return VARCHAR in (call.type, source) and source.name != "ENUM"
    if call.name in _TAKE_CONSTANTS:
        return bool(refs(*call.args[1:]))
    return call.name in _PARTLY_NATIVE or not has_kernel(call)


def is_wide(layout: Layout) -> bool:
    """Whether the column has too many values to be worth a value table."""
    if layout.dictionary is not None:
        return False
    return layout.is_text or layout.type.is_float or (layout.high - layout.low) // layout.step >= _worth(layout.rows)


def _worth(rows: int) -> int:
    """The longest value table to prefer to a derived column. A query waits for the table, but not for the column."""
    return min(max(rows // _ROWS_AN_ENTRY, _SHORT_TABLE), MAX_ENTRIES)


def computes(call: Call, scan: Scan, layout: TableLayout, given: Circumstances) -> bool:
    """False also if they would build a string for each row, which a derived column spares every run but the first."""
    if len(scan.columns) == 1 and layout.columns[scan.columns[0][1]].dictionary is not None:
        return True
    # A count would drop the value, and with it the function that the device may lack.
    name, result = ("max", call.type) if call.name in LIBRARY_FUNCTIONS else ("count", BIGINT)
    given = replace(given, most_entries=_worth(layout.rows))
    try:
        plan = lower(
            Aggregate(scan, (), ((Ref(-1, result), AggregateCall(name, (call,), result)),)), {scan.table: layout}, given
        )
    except NotAccelerated as decline:
        return decline.reason != "unsupported_function"
    return all(guard.site != "built" for guard in plan.guards)
