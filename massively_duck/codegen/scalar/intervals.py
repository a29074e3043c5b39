"""Intervals that differ from row to row: their parts, and moments that they shift."""

from __future__ import annotations

from massively_duck.codegen.builder import Builder
from massively_duck.codegen.exact import affine, combine, computed, divided, number, within
from massively_duck.codegen.ir import I32, I64, I128
from massively_duck.codegen.pipeline import Row
from massively_duck.codegen.scalar.constants import known_number
from massively_duck.codegen.scalar.months import LONGEST_MONTH, days_in_next_months
from massively_duck.codegen.scalar.temporal import HOUR, MINUTE, finite, finite_limits, is_gregorian
from massively_duck.codegen.values import Integer, Value, as_integer
from massively_duck.plan.counted_intervals import counted_interval
from massively_duck.plan.expressions import Call
from massively_duck.plan.literals import MICROSECONDS_PER_DAY, split_interval
from massively_duck.plan.types import BIGINT, DATE, INTEGER, INTERVAL, TIMESTAMP, TIMESTAMPTZ

# An interval's time is held in nanoseconds.
MOST_MICROSECONDS = (2**63 - 1) // 1000
# After a longer shift, a calendar function could need too large a table of days. A derived column knows its own range.
_MOST_DAYS_SHIFTED = 2**20

_MONTHS, _DAYS, _MICROSECONDS = range(3)
# A part's field, its length there, and how many there are before it starts again, if it does.
PARTS = {
    "year": (_MONTHS, 12, None),
    "month": (_MONTHS, 1, 12),
    "day": (_DAYS, 1, None),
    "hour": (_MICROSECONDS, HOUR * 10**6, None),
    "minute": (_MICROSECONDS, MINUTE * 10**6, 60),
    "second": (_MICROSECONDS, 10**6, 60),
}


def interval_field(ir: Builder, interval: Value, place: int) -> Integer:
    """Its months, days or microseconds, for a `place` of 0, 1 or 2."""
    packed = interval.term.to(I128)
    if place == _MICROSECONDS:
        return computed(ir, BIGINT, (packed >> 64).to(I64) / 1000, interval.null, -MOST_MICROSECONDS, MOST_MICROSECONDS)
    return computed(ir, BIGINT, (packed >> 32 if place else packed).to(I32), interval.null, *INTEGER.limits)


def _part(row: Row, call: Call) -> Value | None:
    """Each has the sign of its field."""
    if call.args[0].type != INTERVAL:
        return None
    place, length, count = PARTS[call.name]
    whole = divided(row.ir, interval_field(row.ir, row.evaluate(call.args[0]), place), length, "trunc", call.type)
    return computed(row.ir, call.type, whole.term % count, whole.null, 1 - count, count - 1) if count else whole


def _shift(row: Row, call: Call) -> Value | None:
    """By a counted interval: first its months, and then the rest."""
    moment, interval = call.args[::-1] if call.args[0].type == INTERVAL else (call.args[0], call.args[-1])
    counted = counted_interval(interval) if moment.type in (DATE, TIMESTAMP, TIMESTAMPTZ) else None
    if counted is None or (unit := known_number(row, counted.unit)) is None:
        return None
    months, days, micros = (each if call.name == "+" else -each for each in split_interval(unit))
    if moment.type == TIMESTAMPTZ and (months or days or not is_gregorian(row.context)):
        return None
    ir, value, times = row.ir, finite(row, moment), as_integer(row.evaluate(counted.number))
    most = max(-times.low, times.high)
    unit_days = abs(months) * LONGEST_MONTH + abs(days) + abs(micros) / MICROSECONDS_PER_DAY
    if value is None or most > INTEGER.limits[1] or most * unit_days > _MOST_DAYS_SHIFTED:
        return None
    # DuckDB may multiply in doubles, where the unit's factors of two cost no precision.
    if most * abs(micros) > 2**53 * (micros & -micros):
        return None

    def scaled(factor: int) -> Integer:
        return combine(ir, "*", times, number(ir, BIGINT, factor), BIGINT)

    value = affine(ir, value, call.type, MICROSECONDS_PER_DAY if moment.type == DATE else 1)
    if months:
        day = divided(ir, value, MICROSECONDS_PER_DAY, "floor", BIGINT)
        gained = affine(ir, days_in_next_months(ir, day, scaled(months)), BIGINT, MICROSECONDS_PER_DAY)
        value = combine(ir, "+", value, gained, call.type)
    shifted = combine(ir, "+", value, scaled(days * MICROSECONDS_PER_DAY + micros), call.type)
    return within(ir, shifted, finite_limits(call.type))


FUNCTIONS = {**dict.fromkeys(PARTS, _part), **dict.fromkeys(("+", "-"), _shift)}
