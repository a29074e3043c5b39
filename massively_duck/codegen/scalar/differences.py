"""`date_diff`: the number of a unit's boundaries between two dates or times."""

from __future__ import annotations

from massively_duck.codegen.exact import affine, combine, divided, within
from massively_duck.codegen.ir import Check, both, ne, negated
from massively_duck.codegen.pipeline import Row
from massively_duck.codegen.scalar.months import month_number
from massively_duck.codegen.scalar.temporal import (
    DAY,
    FIRST_DAY,
    HOUR,
    LAST_DAY,
    MINUTE,
    finite_limits,
    is_gregorian,
    is_infinite,
    unit_of,
)
from massively_duck.codegen.values import Integer, Value, as_integer
from massively_duck.plan.expressions import Call, Const, Expr, Ref
from massively_duck.plan.literals import MICROSECONDS_PER_DAY
from massively_duck.plan.types import BIGINT, TIMESTAMP, TIMESTAMPTZ, VARCHAR

_MICROS = {"microsecond": 1, "millisecond": 1000, "second": 10**6, "minute": MINUTE * 10**6, "hour": HOUR * 10**6}
_YEARS = {"year": 1, "decade": 10, "century": 100, "millennium": 1000}
_OF_DATES = {"day", "week", "month", "quarter", *_YEARS}
_OF_INSTANTS = {*_MICROS, "day", "month", "year"}


def _finite_or_null(row: Row, expr: Expr) -> Integer:
    ir, value = row.ir, as_integer(row.evaluate(expr))
    if value.type.name == "TIME":
        return value
    (low, high), day = finite_limits(value.type), 1 if value.type.name == "DATE" else MICROSECONDS_PER_DAY
    low, high = FIRST_DAY * day if value.low < low else low, LAST_DAY * day if value.high > high else high
    result = within(ir, value, (low, high), None)
    if result is not value:
        ir.fail_if(both(result.null, negated(value.null), negated(is_infinite(ir, value))), Check.DATE_OUT_OF_RANGE)
    return result


def _count(row: Row, value: Integer, unit: str) -> Integer:
    """Whole units since some origin; days, for weeks."""
    ir = row.ir
    if unit in _MICROS:
        return divided(ir, value, _MICROS[unit], "floor", BIGINT)
    days = divided(ir, value, 1 if value.type.name == "DATE" else DAY * 10**6, "floor", BIGINT)
    if unit in ("day", "week"):
        return days
    months = month_number(ir, days)
    if unit in _YEARS:
        return divided(ir, divided(ir, months, 12, "floor", BIGINT), _YEARS[unit], "trunc", BIGINT)
    return divided(ir, months, 3 if unit == "quarter" else 1, "trunc", BIGINT)


def _between_instants(row: Row, unit: str, moments: list[Integer]) -> Integer:
    """DuckDB truncates both in the session's time zone, and counts the whole units between them."""
    ir, placeholder = row.ir, Ref(0, TIMESTAMPTZ)
    truncated = Call("date_trunc", (Const(unit, VARCHAR), placeholder), TIMESTAMPTZ)
    if unit in _MICROS:
        start, end = (
            as_integer(row.holding(moment).evaluate(truncated)) if _MICROS[unit] > 10**6 else _count(row, moment, unit)
            for moment in moments
        )
        length = _MICROS[unit] if _MICROS[unit] > 10**6 else 1
        return divided(ir, combine(ir, "-", end, start, BIGINT), length, "trunc", BIGINT)
    local = Call("cast", (truncated,), TIMESTAMP)
    start, end = (as_integer(row.holding(moment).evaluate(local)) for moment in moments)
    # A day whose midnight was skipped is not a whole number of days from others.
    ir.fail_if(both(ne(start.term % MICROSECONDS_PER_DAY, 0), negated(start.null)), Check.DATE_OUT_OF_RANGE)
    return combine(ir, "-", _count(row, end, unit), _count(row, start, unit), BIGINT)


def _difference(row: Row, call: Call) -> Value | None:
    ir, unit, kind = row.ir, unit_of(row, call.args[0]), call.args[1].type.name
    units = {"DATE": {*_OF_DATES, *_MICROS}, "TIMESTAMP": {*_OF_DATES, *_MICROS}, "TIME": {*_MICROS}}.get(kind, ())
    if not (unit in units or (kind == "TIMESTAMPTZ" and unit in _OF_INSTANTS and is_gregorian(row.context))):
        return None
    moments = [_finite_or_null(row, arg) for arg in call.args[1:]]
    if kind == "TIMESTAMPTZ":
        return within(ir, _between_instants(row, unit, moments), BIGINT.limits)
    if kind == "DATE" and unit in _MICROS:
        moments = [affine(ir, moment, TIMESTAMP, MICROSECONDS_PER_DAY) for moment in moments]
    start, end = (_count(row, moment, unit) for moment in moments)
    difference = within(ir, combine(ir, "-", end, start, BIGINT), BIGINT.limits)
    return divided(ir, difference, 7, "trunc", BIGINT) if unit == "week" else difference


FUNCTIONS = {"date_diff": _difference}
