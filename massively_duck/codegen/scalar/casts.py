"""Casts between numbers, with DuckDB's rounding and range checks."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from massively_duck.codegen.builder import Builder
from massively_duck.codegen.coding import exact_to_float
from massively_duck.codegen.error_bounds import check_step
from massively_duck.codegen.exact import affine, computed, divided, within
from massively_duck.codegen.intrinsics import intrinsic, sign
from massively_duck.codegen.ir import F32, F64, I64, Check, Term, both, either, ne, negated, select
from massively_duck.codegen.pipeline import Row
from massively_duck.codegen.values import (
    INT128_LIMITS,
    Grid,
    Integer,
    Real,
    Value,
    as_integer,
    boolean,
    float_kind,
    grid_of,
    on_grid,
)
from massively_duck.plan.expressions import Call
from massively_duck.plan.types import SqlType


def _is_number(sql_type: SqlType) -> bool:
    return sql_type.is_exact_number or sql_type.is_float or sql_type.name == "BOOLEAN"


def _cast(row: Row, call: Call) -> Value | None:
    ir, source, target = row.ir, call.args[0].type, call.type
    if source == target:
        return row.evaluate(call.args[0])
    if not (_is_number(source) and _is_number(target)):
        return None
    value, check = row.evaluate(call.args[0]), Check.FAILED_CAST if call.name == "cast" else None
    if target.name == "BOOLEAN":
        check_step(ir, value, lambda end: sign(end < 0, end > 0))
        return boolean(ir, ne(value.term, 0), value.null)
    if isinstance(value, Real):
        convert = _float_to_float if target.is_float else _float_to_exact
        return convert(ir, value, target, check)
    if target.is_float:
        return exact_to_float(ir, as_integer(value), target)
    return _rescale(ir, as_integer(value), target, check)


def _rescale(ir: Builder, value: Integer, target: SqlType, check: Check | None) -> Value:
    shift = target.scale - value.type.scale
    if shift < 0:
        return within(ir, divided(ir, value, 10**-shift, "round", target), target.limits, check)
    low, high = target.limits
    fitting = within(ir, value, (max(-(-low // 10**shift), INT128_LIMITS[0]), high // 10**shift), check)
    return affine(ir, fitting, target, 10**shift)


def _refused(ir: Builder, value: Value, bad: Term, check: Check | None) -> Term:
    """The result's NULL condition, given the rows that cannot be cast."""
    if check is None:
        return ir.condition(either(value.null, bad))
    ir.fail_if(both(bad, negated(value.null)), check)
    return value.null


def _float_to_float(ir: Builder, value: Real, target: SqlType, check: Check | None) -> Value:
    result = replace(value, type=target, term=ir.let(float_kind(target), value.term), exact=None)
    if target.name == "DOUBLE":
        return on_grid(result, partial(_without_divisions, value))
    if value.error is not None:
        low, high = (end.to(F32).to(F64) for end in (value.term - value.error, value.term + value.error))
        result = replace(result, error=ir.let(F64, select(ne(value.error, 0), high - low, 0), "error"))
    overflows = both(intrinsic("is_finite", value.term), negated(intrinsic("is_finite", result.term)))
    return replace(result, null=_refused(ir, value, overflows, check))


def _without_divisions(value: Real) -> Grid | None:
    """A FLOAT's tenths are not a DOUBLE's."""
    grid = grid_of(value)
    return grid and Grid(grid.low, grid.high, int(grid.divisions == 1))


def _float_to_exact(ir: Builder, value: Real, target: SqlType, check: Check | None) -> Value:
    low, high = target.limits
    unit = ir.scalar("unit", F64, float(10**target.scale)) if target.name == "DECIMAL" else None

    def rounded(number: Term) -> Term:
        return intrinsic("rint", number) if unit is None else intrinsic("round", number.to(F64) * unit)

    check_step(ir, value, rounded)
    whole = ir.let(F64, rounded(value.term))
    if target.name == "DECIMAL":
        fits = intrinsic("fabs", whole) < ir.scalar("limit", F64, float(high + 1))
    else:
        fits = both(whole >= ir.scalar("limit", F64, float(low)), whole < ir.scalar("limit", F64, float(high + 1)))
    fits = ir.condition(fits)
    safe = select(fits, whole, 0)
    converted = intrinsic("whole_part", safe) if high >= 2**63 else safe.to(I64)
    return computed(ir, target, converted, _refused(ir, value, negated(fits), check), low, high)


FUNCTIONS = {"cast": _cast, "try_cast": _cast}
