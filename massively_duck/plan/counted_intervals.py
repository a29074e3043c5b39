"""Recognises an interval that is a whole number of some unit, such as `INTERVAL (n) DAY` or `n * INTERVAL 1 HOUR`."""

from __future__ import annotations

from typing import NamedTuple

from massively_duck.plan.expressions import Call, Const, Expr, Parameter, refs
from massively_duck.plan.literals import pack_interval
from massively_duck.plan.types import DOUBLE, INTERVAL

# In months, days and microseconds.
_UNITS = {
    "to_years": (12, 0, 0),
    "to_quarters": (3, 0, 0),
    "to_months": (1, 0, 0),
    "to_weeks": (0, 7, 0),
    "to_days": (0, 1, 0),
    "to_hours": (0, 0, 3600 * 10**6),
    "to_minutes": (0, 0, 60 * 10**6),
    "to_seconds": (0, 0, 10**6),
    "to_milliseconds": (0, 0, 1000),
    "to_microseconds": (0, 0, 1),
}


class CountedInterval(NamedTuple):
    """`number` times `unit`, as long as the number fits in 32 bits."""

    number: Expr
    unit: Const | Parameter


def counted_interval(expr: Expr) -> CountedInterval | None:
    """None also if the number is a constant."""
    if not (isinstance(expr, Call) and expr.type == INTERVAL):
        return None
    unit: Expr
    if expr.name in _UNITS:
        number, unit = expr.args[0], Const(pack_interval(*_UNITS[expr.name]), INTERVAL)
    elif expr.name == "*":
        number, unit = sorted(expr.args, key=lambda arg: arg.type == INTERVAL)
    else:
        return None
    number = _without_doubles(number)
    is_counted = number.type.is_integer and refs(number)
    return CountedInterval(number, unit) if is_counted and isinstance(unit, Const | Parameter) else None


def _without_doubles(number: Expr) -> Expr:
    """DuckDB's parser sends the n of `INTERVAL (n) DAY` through DOUBLE, which would lose its range."""
    match number:
        case Call("cast", (Call("trunc", (inner,)),)) if number.type.name in ("INTEGER", "BIGINT"):
            return whole if (whole := _without_doubles(inner)).type.is_integer else number
        case Call("cast", (inner,)) if number.type == DOUBLE and inner.type.is_integer:
            return inner
    return number
