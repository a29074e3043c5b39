"""`avg` of times, timestamps and intervals, which DuckDB rounds each in its own way."""

from __future__ import annotations

from massively_duck.codegen.aggregates.update import Update
from massively_duck.codegen.exact import computed, within
from massively_duck.codegen.intrinsics import intrinsic
from massively_duck.codegen.ir import F64, I64, U32, U64, U128, Check, either, eq, literal, ne, select
from massively_duck.codegen.pipeline import Reader, Row
from massively_duck.codegen.scalar.intervals import MOST_MICROSECONDS, interval_field
from massively_duck.codegen.values import Value, as_integer
from massively_duck.plan.literals import MICROSECONDS_PER_DAY
from massively_duck.plan.types import BIGINT

_INFINITY = 2**63 - 1
_DAYS_A_MONTH = 30


def average_moment(update: Update) -> Reader:
    """Halves go down, and before the epoch everything goes up. An infinity is the answer, and both give NULL."""
    value = as_integer(update.values[0])
    total, count, infinities = update.exact_total(value), update.count(), None
    if value.low <= -_INFINITY or value.high >= _INFINITY:
        signs = eq(value.term, _INFINITY).to(U32) | eq(value.term, -_INFINITY).to(U32) << 1
        infinities = update.scan.states.field("OR", update.live, signs)

    def read(group: Row) -> Value:
        ir, summed, rows = group.ir, total(group), count(group).term
        divisor = ir.let(summed.kind, select(eq(rows, 0), 1, rows))
        quotient = ir.let(summed.kind, summed.term / divisor)
        mean, null = (quotient + (summed.term - quotient * divisor > divisor / 2)).to(I64), eq(rows, 0)
        if infinities is not None:
            seen = infinities.read(group)
            mean = select(eq(seen, 0), mean, select(eq(seen, 1), literal(_INFINITY, I64), -_INFINITY))
            null = either(null, eq(seen, 3))
        return computed(ir, value.type, mean, ir.condition(null), value.low, value.high)

    return read


def average_interval(update: Update) -> Reader:
    """Months, days and microseconds are averaged apart, and each hands its remainder to the next."""
    ir, (value,) = update.ir, update.values
    totals, load = [], literal(0, F64)
    for place, limit in enumerate((2**31, 2**31, 2**63)):
        number = interval_field(ir, value, place)
        totals.append(update.exact_total(number))
        load += intrinsic("fabs", number.term.to(F64)) * (1 / limit)
    count, total_load = update.count(), update.float_total(load)

    def read(group: Row) -> Value:
        ir, counted = group.ir, count(group).term
        # DuckDB raises if a running sum of some part overflows, which none can below this.
        ir.fail_if(total_load(group) > 0.99, Check.OVERFLOW)
        rows = ir.let(I64, select(ne(counted, 0), counted, 1))
        months, days, micros = (ir.let(I64, total(group).term) for total in totals)
        spare_days = ir.let(I64, months % rows * _DAYS_A_MONTH)
        left = computed(ir, BIGINT, days % rows + spare_days % rows, ir.condition(eq(counted, 0)), -(2**33), 2**33)
        most_days = _INFINITY // MICROSECONDS_PER_DAY
        spare_micros = within(ir, left, (-most_days, most_days)).term.to(I64) * MICROSECONDS_PER_DAY / rows
        time = computed(ir, BIGINT, micros / rows + micros % rows + spare_micros, left.null, -_INFINITY, _INFINITY)
        nanos = within(ir, time, (-MOST_MICROSECONDS, MOST_MICROSECONDS)).term * 1000
        low_half = (days / rows + spare_days / rows).to(U32).to(U64) << 32 | (months / rows).to(U32)
        return computed(ir, value.type, nanos.to(U64).to(U128) << 64 | low_half, left.null, *value.type.limits)

    return read
