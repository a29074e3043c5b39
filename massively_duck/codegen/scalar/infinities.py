"""Functions of a date or timestamp that may be infinite: the finite rows as usual, and the two ends from a table."""

from __future__ import annotations

from collections.abc import Callable

from massively_duck.codegen.exact import within
from massively_duck.codegen.ir import FALSE, U32, Check, both, negated
from massively_duck.codegen.pipeline import Row
from massively_duck.codegen.scalar.conditionals import first_that_holds
from massively_duck.codegen.scalar.temporal import (
    FIRST_DAY,
    LAST_DAY,
    finite_limits,
    infinity,
    is_infinite,
    ticks_a_day,
)
from massively_duck.codegen.scalar.value_tables import look_up, over_placeholder, varying_argument
from massively_duck.codegen.values import NO_TERM, Integer, Value, as_integer, from_code
from massively_duck.plan.expressions import Call

# A function that needs a table of days takes the finite values to lie from 1900 to 2200. A row beyond fails a check.
_NEAR_DAYS = -25_567, 84_006


def around_infinities(row: Row, call: Call, at_any_range: Callable[[Row, Call], Value | None]) -> Value | None:
    argument = varying_argument(call)
    if argument is None or (end := infinity(argument.type)) is None:
        return None
    ir, value, day = row.ir, as_integer(row.evaluate(argument)), ticks_a_day(argument.type)
    if value.low != -end and value.high != end:
        return None

    def between(first: int, last: int) -> Value:
        least, greatest = finite_limits(value.type)
        low = value.low if abs(value.low) != end else max(first * day, least)
        high = value.high if abs(value.high) != end else min(last * day, greatest)
        return within(ir, value, (min(low, high), max(low, high)), Check.DATE_OUT_OF_RANGE)

    function, infinite = over_placeholder(call, argument), both(is_infinite(ir, value), negated(value.null))
    with ir.checked_only_if(negated(infinite)):
        usual = at_any_range(row.holding(between(FIRST_DAY, LAST_DAY)), function)
        usual = usual or row.holding(between(*_NEAR_DAYS)).evaluate(function)
    with ir.checked_only_if(infinite):
        first, last = -end if value.low == -end else end, end if value.high == end else -end
        ends = Integer(value.type, NO_TERM, FALSE, first, last, step=2 * end)
        which = from_code(ir, ends, ir.let(U32, value.term > 0 if ends.span else FALSE, "code"), FALSE)
        at_end = look_up(row.holding(which), function)
    assert at_end is not None
    return first_that_holds(row, [infinite], [at_end, usual])
