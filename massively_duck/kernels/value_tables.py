"""Value tables: DuckDB evaluates an expression once for each value of a small domain, and kernels look it up."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import duckdb
import numpy as np
import pyarrow as pa

from massively_duck.kernels.code import Check, choice
from massively_duck.kernels.columns import column_reader
from massively_duck.kernels.supplies import Supplies
from massively_duck.kernels.values import Integer, Value, code_of
from massively_duck.plan.expressions import Call, Const, Expr, Ref, refs, substitute
from massively_duck.plan.names import quote_text
from massively_duck.plan.physical import INT128, pack, physical_dtype, text_array, to_arrow
from massively_duck.plan.render_expression import builtin, expression_sql, fits_arrow
from massively_duck.plan.types import SqlType
from massively_duck.store.column import Column

if TYPE_CHECKING:
    from massively_duck.kernels.pipeline import Row

# Every day up to the year 9999, a common stand-in for "no end", is within this.
MAX_ENTRIES = 2**22


class _Table(NamedTuple):
    results: Column
    # Whether each NULL stands for an error. A real NULL beside errors is taken for one too, which is only slower.
    raised: bool


def look_up(row: Row, call: Call, limit: int = MAX_ENTRIES) -> Value | None:
    """Tabulates over the call's only column, or else over its only varying argument."""
    columns = refs(call)
    if len(columns) == 1:
        (column,) = columns
        value = row.evaluate(column)
        if _is_small(value, limit):
            return _look_up(row, substitute(call, {column: Ref(0, column.type)}), value)
    argument = varying_argument(call)
    if argument is not None and _is_small(value := row.evaluate(argument), limit):
        return _look_up(row, over_placeholder(call, argument), value)
    return None


def varying_argument(call: Call) -> Expr | None:
    varying = {arg for arg in call.args if refs(arg)}
    return varying.pop() if len(varying) == 1 else None


def over_placeholder(call: Call, argument: Expr) -> Call:
    return replace(call, args=tuple(Ref(0, arg.type) if arg == argument else arg for arg in call.args))


def _is_small(value: Value, limit: int) -> bool:
    return isinstance(value, Integer) and value.span < limit


def _look_up(row: Row, expr: Expr, value: Value) -> Value:
    assert isinstance(value, Integer)
    if value.dictionary is None:
        key: Hashable = (value.low, value.step, value.span)
        return read_table(row, expr, value, key, lambda: number_range(value.type, value.low, value.step, value.span))
    # An all-NULL column has no entry for its code 0.
    entries = value.dictionary if len(value.dictionary) else text_array([""])
    return read_table(row, expr, value, id(value.dictionary), lambda: entries)


def read_table(
    row: Row,
    expr: Expr,
    index: Integer,
    key: Hashable,
    domain: Callable[[], pa.Array],
    same_as: Callable[[], pa.Array] | None = None,
) -> Value:
    """`expr`, whose one column has the id 0, at the entry of `domain` that `index` numbers.

    With `same_as`, an entry counts as an error unless `expr` is the same for that array's entry.
    """
    code, supplies = row.code, row.code.supplies

    def make() -> _Table:
        arrays = [domain(), *([same_as()] if same_as else [])]
        if index.nullable:
            arrays = [pa.concat_arrays([array, pa.nulls(1, array.type)]) for array in arrays]
        return _tabulate(supplies, expr, arrays)

    whole_key = (expr, key, index.nullable, supplies.session.settings.fingerprint)
    table = supplies.reuse(whole_key, make, anchor=index.dictionary)
    position = f"(u32){code_of(code, index)}"
    if index.nullable:
        position = choice(index.null, code.scalar("null_entry", "u32", index.span + 1, of=position), position)
    result = row.read(column_reader(table.results), table.results.rows, code.let("u32", position, "entry"))
    if table.raised:
        code.fail_if(f"({result.null} & !{index.null})" if index.nullable else result.null, Check.FUNCTION_ERROR)
    return result


def number_range(sql_type: SqlType, low: int, step: int, span: int) -> pa.Array:
    dtype = physical_dtype(sql_type)
    if not -(2**63) <= low <= low + span * step < 2**63:
        return to_arrow(pack(range(low, low + span * step + 1, step), dtype), None, sql_type)
    numbers = (np.arange(span + 1, dtype="u8") * np.uint64(step) + np.uint64(low % 2**64)).view("i8")
    if dtype == INT128:
        return to_arrow(np.stack([numbers, numbers >> 63], axis=1).view(INT128).ravel(), None, sql_type)
    array = to_arrow(numbers.astype(dtype), None, sql_type)
    return array.dictionary_decode() if sql_type.name == "ENUM" else array


def _tabulate(supplies: Supplies, expr: Expr, arrays: list[pa.Array]) -> _Table:
    (column,) = refs(expr)
    domain = pa.Table.from_arrays(arrays, [f"x{i}" for i in range(len(arrays))])
    first, *others = (expression_sql(expr, {column: f"CAST({x} AS {column.type.sql})"}) for x in domain.column_names)
    checked = first
    if others:
        uneven = builtin("error", quote_text("uneven"))
        checked = f"CASE WHEN ({first}) IS NOT DISTINCT FROM ({others[0]}) THEN {first} ELSE {uneven} END"
    try:
        results, raised = supplies.session.evaluate(fits_arrow(checked, expr.type), domain), False
    except duckdb.InterruptException:
        raise
    except duckdb.Error:
        lenient = f"CASE WHEN ({first}) = ({others[0]}) THEN {first} END" if others else first
        results, raised = supplies.session.evaluate(fits_arrow(f"TRY({lenient})", expr.type, "NULL"), domain), True
    table = _Table(supplies.encode(results.column(0), expr.type, dictionary=True), raised)
    assert table.results.rows == len(domain)
    return table


def constant_text(expr: Expr) -> str | None:
    return expr.value if isinstance(expr, Const) and isinstance(expr.value, str) else None


def constant_number(expr: Expr) -> int | None:
    return expr.value if isinstance(expr, Const) and isinstance(expr.value, int) else None
