"""Value tables: DuckDB evaluates an expression once for each value of a small domain, and kernels look it up."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import duckdb
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from massively_duck.codegen.arguments import Constant, RunArray, Slice, unchanged
from massively_duck.codegen.columns import StoredColumn
from massively_duck.codegen.ir import I32, I64, I128, U8, U32, Check, Term, load, ne, select
from massively_duck.codegen.keys import positional
from massively_duck.codegen.pipeline import Row
from massively_duck.codegen.values import Integer, Real, Value, code_of, float_kind, signed_kind
from massively_duck.plan.arrays import INT128, pack, physical_dtype, text_array, to_arrow
from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.evaluator import Evaluator
from massively_duck.plan.expressions import (
    Call,
    Expr,
    ParameterValues,
    Ref,
    parameters,
    refs,
    with_values,
)
from massively_duck.plan.names import quote_text
from massively_duck.plan.render_expression import builtin, expression_sql, fits_arrow
from massively_duck.plan.types import INTEGER, VARCHAR, SqlType
from massively_duck.storage.encoding.unpack import bits, contiguous, physical_values

# Every day up to the year 9999, a common stand-in for "no end", is within this.
MAX_ENTRIES = 2**22
# Most combinations of several columns' values never occur, so fewer are worth DuckDB's time.
MAX_COMBINATIONS = 2**18
# DuckDB throws an exception for each entry that fails, which takes some 20 microseconds.
_MOST_FAILURES, _SAMPLED_ENTRIES = 2**12, 2**9
# What a table that is filled for each run says of an entry, beside 0 for a value.
_IS_NULL, _RAISED = 1, 2


# The values of an expression's columns, whose ids count from 0, at each entry of a table.
Columns = list[pa.Array]


class _Table(NamedTuple):
    results: StoredColumn
    raised: Constant | None  # Whether each entry is an error, if any is.


def look_up(row: Row, call: Call, limit: int = MAX_ENTRIES) -> Value | None:
    """Tabulates over the call's columns, or else over its varying arguments."""
    columns: list[Expr] = [*sorted(refs(call), key=lambda ref: ref.id)]
    arguments = list(dict.fromkeys(arg for arg in call.args if refs(arg)))
    # A table over the arguments serves any parameters, and one argument has fewer values than several columns.
    prefers_arguments = parameters(*arguments) or len(arguments) < len(columns)
    for subjects in (arguments, columns) if prefers_arguments else (columns, arguments):
        if not subjects or not all(may_have_few_values(subject.type) for subject in subjects):
            continue
        values = [value for value in row.evaluate_all(subjects) if isinstance(value, Integer)]
        most = limit if len(subjects) == 1 else min(limit, MAX_COMBINATIONS)
        if len(values) == len(subjects) and math.prod(value.span + 1 for value in values) <= most:
            placeholders = {subject: Ref(place, subject.type) for place, subject in enumerate(subjects)}
            key, domains = tuple(map(_domain_key, values)), partial(_domains, values)
            return _read(row, replaced(call, placeholders), values, key, domains)
    return None


def may_have_few_values(sql_type: SqlType) -> bool:
    return sql_type.can_be_resident and not sql_type.is_float


def varying_argument(call: Call) -> Expr | None:
    varying = {arg for arg in call.args if refs(arg)}
    return varying.pop() if len(varying) == 1 else None


def over_placeholder(call: Call, argument: Expr) -> Call:
    return replace(call, args=tuple(Ref(0, arg.type) if arg == argument else arg for arg in call.args))


def replaced(expr: Expr, parts: Mapping[Expr, Ref]) -> Expr:
    if expr in parts or not isinstance(expr, Call):
        return parts.get(expr, expr)
    return Call(expr.name, tuple(replaced(arg, parts) for arg in expr.args), expr.type)


def _domain_key(value: Integer) -> Hashable:
    return (value.low, value.step, value.span) if value.dictionary is None else id(value.dictionary)


def _domains(values: Sequence[Integer]) -> list[Columns]:
    return [list(map(_domain, values))]


def _domain(value: Integer) -> pa.Array:
    if value.dictionary is None:
        return number_range(value.type, value.low, value.step, value.span)
    # An all-NULL column has no entry for its code 0.
    return value.dictionary if len(value.dictionary) else text_array([""])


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
    return _read(row, expr, [index], key, lambda: [[make()] for make in (domain, same_as) if make])


def _read(
    row: Row, expr: Expr, indexes: Sequence[Integer], key: Hashable, domains: Callable[[], list[Columns]]
) -> Value:
    ir, context, digits = row.ir, row.context, []
    if math.prod(index.span + 1 for index in indexes) > context.most_entries:
        raise NotAccelerated(
            "unsupported_function", f"A function needs over {context.most_entries:,} tabulated values."
        )
    for index in indexes:
        position = code_of(ir, index).to(U32)
        if index.nullable:
            position = select(index.null, ir.scalar("null_entry", U32, index.span + 1, of=position), position)
        digits.append((ir.let(U32, position, "entry"), index.span + 1 + index.nullable))
    entry, nullable = positional(ir, digits), tuple(index.nullable for index in indexes)

    def entries() -> list[Columns]:
        return [_combinations(columns, nullable) for columns in domains()]

    if varying := parameters(expr):
        if expr.type.name != "VARCHAR":
            return _read_run_table(row, expr, entries(), entry)
        # The result's dictionary shapes the plan.
        known = {parameter.index: context.assume(parameter, unchanged) for parameter in varying}
        expr = with_values(expr, [known.get(position) for position in range(max(known) + 1)])

    def make() -> _Table:
        results, raised = _tabulate(context.evaluator, expr, entries())
        column = StoredColumn.constant(results, expr.type, dictionary=True)
        return _Table(column, None if raised is None else Constant(raised.view("u1")))

    whole_key = (expr, key, nullable, context.evaluator.settings.fingerprint)
    table = context.reuse(whole_key, make, anchor=[index.dictionary for index in indexes])
    rows = table.results.layout.rows
    if table.raised is not None:
        ir.fail_if(ne(load(ir.array("raised", U8, table.raised, rows), entry), 0), Check.FUNCTION_ERROR)
    return row.read(table.results.read, rows, entry)


def _combinations(columns: Columns, nullable: Sequence[bool]) -> Columns:
    """The last column changes fastest, and a NULL follows a column's values."""
    columns = [
        pa.concat_arrays([array, pa.nulls(1, array.type)]) if has_null else array
        for array, has_null in zip(columns, nullable, strict=True)
    ]
    if len(columns) == 1:
        return columns
    places = np.indices([len(array) for array in columns], "i4").reshape(len(columns), -1)
    return [array.take(to_arrow(each, None, INTEGER)) for array, each in zip(columns, places, strict=True)]


def _read_run_table(row: Row, expr: Expr, domains: list[Columns], entry: Term) -> Value:
    """A table that is filled for each run's parameters, so its results may be any of their type."""
    ir, sql_type = row.ir, expr.type
    kind = float_kind(sql_type) if sql_type.is_float else signed_kind(*sql_type.limits)
    dtype = INT128 if kind is I128 else np.dtype({I32: "i4", I64: "i8"}.get(kind, f"f{kind.size}"))
    table = RunArray(partial(_run_table, expr, domains, dtype))
    status = ir.let(U32, load(ir.array("status", U8, Slice(table, len(domains[0][0]) * kind.size)), entry), "status")
    ir.fail_if(status >= _RAISED, Check.FUNCTION_ERROR)
    null = ir.condition(ne(status, 0))
    result = ir.let(kind, select(null, 0, load(ir.array("results", kind, table), entry)))
    return Real(sql_type, result, null) if sql_type.is_float else Integer(sql_type, result, null, *sql_type.limits)


def _run_table(
    expr: Expr, domains: list[Columns], dtype: np.dtype[Any], values: ParameterValues, evaluator: Evaluator
) -> NDArray[Any]:
    """The results, and then a byte of status for each."""
    found, raised = _tabulate(evaluator, with_values(expr, values), domains)
    array = contiguous(found)
    nulls = ~bits(array, 0) if array.null_count else np.zeros(len(array), bool)
    results = _as_dtype(physical_values(array, expr.type), dtype)
    status = nulls * np.uint8(_IS_NULL)
    return np.concatenate([results.view("u1"), status if raised is None else status | raised * np.uint8(_RAISED)])


def _as_dtype(numbers: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    if dtype != INT128:
        return (numbers["low"] if numbers.dtype == INT128 else numbers).astype(dtype)
    if numbers.dtype == INT128:
        return numbers
    return np.stack([numbers.astype("i8"), -(numbers < 0).astype("i8")], axis=1).view(INT128).ravel()


def number_range(sql_type: SqlType, low: int, step: int, span: int) -> pa.Array:
    dtype = physical_dtype(sql_type)
    if not -(2**63) <= low <= low + span * step < 2**63:
        return to_arrow(pack(range(low, low + span * step + 1, step), dtype), None, sql_type)
    numbers = (np.arange(span + 1, dtype="u8") * np.uint64(step) + np.uint64(low % 2**64)).view("i8")
    array = to_arrow(_as_dtype(numbers, dtype), None, sql_type)
    return array.dictionary_decode() if sql_type.name == "ENUM" else array


def _tabulate(
    evaluator: Evaluator, expr: Expr, domains: list[Columns]
) -> tuple[pa.ChunkedArray, NDArray[np.bool_] | None]:
    """The results, and which of them are errors, if any may be."""
    arrays = {f"x{i}_{place}": array for i, columns in enumerate(domains) for place, array in enumerate(columns)}
    table = pa.Table.from_arrays(list(arrays.values()), list(arrays))
    first, *others = (
        expression_sql(expr, {ref: f"CAST(x{i}_{ref.id} AS {ref.type.sql})" for ref in refs(expr)})
        for i in range(len(domains))
    )
    checked = first
    if others:
        uneven = builtin("error", quote_text("uneven"))
        checked = f"CASE WHEN ({first}) IS NOT DISTINCT FROM ({others[0]}) THEN {first} ELSE {uneven} END"
    try:
        return evaluator.evaluate(fits_arrow(checked, expr.type), table).column(0), None
    except duckdb.InterruptException:
        raise
    except duckdb.Error:
        # A dictionary's strings are in the rows too, but a range may be mostly gaps, as between dates held as 20240131.
        if any(ref.type != VARCHAR for ref in refs(expr)) and _fails_often(evaluator, first, table):
            detail = f"A function fails for over {_MOST_FAILURES:,} values in the range of its arguments"
            raise NotAccelerated("unsupported_function", f"{detail}. Store its result in a column.") from None
        lenient = f"CASE WHEN ({first}) = ({others[0]}) THEN {first} END" if others else first
        result = fits_arrow(f"TRY({lenient})", expr.type, "NULL")
        is_null = " AND ".join(f"({each}) IS NULL" for each in (first, *others))
        found = evaluator.evaluate(f"{result} AS c0, ({result}) IS NULL AND TRY({is_null}) IS NOT TRUE AS c1", table)
        return found.column(0), bits(contiguous(found.column(1)), 1)


def _fails_often(evaluator: Evaluator, sql: str, domain: pa.Table) -> bool:
    """Judged from a sample."""
    if len(domain) <= _MOST_FAILURES:
        return False
    places = np.random.default_rng(0).integers(len(domain), size=_SAMPLED_ENTRIES, dtype="i4")
    tried = f"TRY({builtin('struct_pack', f'v := {sql}')}) IS NULL"
    failed = evaluator.evaluate(tried, domain.take(to_arrow(places, None, INTEGER))).column(0)
    return bool(bits(contiguous(failed), 1).mean() * len(domain) > _MOST_FAILURES)
