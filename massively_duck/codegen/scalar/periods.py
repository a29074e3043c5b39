"""Calendars and time zones: DuckDB tabulates a function that holds still for a month, a day or less."""

from __future__ import annotations

import math
import re

import numpy as np
import pyarrow as pa

from massively_duck.codegen.exact import combine, computed, divided, within
from massively_duck.codegen.ir import Check
from massively_duck.codegen.pipeline import Row
from massively_duck.codegen.scalar.constants import known_number, known_text
from massively_duck.codegen.scalar.months import JANUARY_1970, month_number
from massively_duck.codegen.scalar.temporal import (
    DAY,
    FIRST_DAY,
    HOUR,
    MINUTE,
    UNITS,
    finite,
    finite_limits,
    infinity,
    is_gregorian,
    ticks,
    ticks_a_day,
    unit_of,
)
from massively_duck.codegen.scalar.time_zones import shift_of
from massively_duck.codegen.scalar.value_tables import (
    MAX_ENTRIES,
    number_range,
    over_placeholder,
    read_table,
    replaced,
    varying_argument,
)
from massively_duck.codegen.values import Value, as_integer
from massively_duck.plan.arrays import physical_dtype, to_arrow
from massively_duck.plan.expressions import Call, Ref
from massively_duck.plan.literals import split_interval
from massively_duck.plan.types import BIGINT, TIMESTAMP, TIMESTAMPTZ

# DuckDB takes some tens of milliseconds over a table of this many.
_MANY_PERIODS = 2**18
# Today every time zone is a whole number of these from UTC. A table checks each entry, so older times are safe too.
_QUARTER_HOUR = 900

_CALENDAR_PARTS = (
    "year month day quarter week yearweek dayofweek isodow isoyear dayofyear decade century millennium era dayname "
    "monthname last_day"
)
# The seconds for which each of these functions of a timestamp keeps its value.
GRAINS = {**dict.fromkeys(_CALENDAR_PARTS.split(), DAY), "hour": HOUR, "minute": MINUTE, "strftime": None}
_MONTHLY = ("year", "month", "quarter", "decade", "century", "millennium", "era", "monthname", "last_day")
# These give for an instant what they give for its local time.
_OF_LOCAL_TIME = {*GRAINS, "cast", "try_cast", "date_trunc"} - {"decade", "century", "millennium"}
_FORMAT_GRAINS = {**dict.fromkeys("aAwudbhBmyYGjUVWx%", DAY), **dict.fromkeys("HIp", HOUR), "M": MINUTE}


def _grain(row: Row, call: Call) -> int | None:
    if call.name in ("cast", "try_cast"):
        return DAY if call.type.name == "DATE" else None
    if call.name == "date_trunc":
        return UNITS.get(unit_of(row, call.args[0]))
    if call.name == "time_bucket":
        return _bucket_grain(row, call)
    if call.name == "strftime":
        pattern = next(filter(None, (known_text(row, arg) for arg in call.args)), "%?")
        return min((_FORMAT_GRAINS.get(letter, 0) for letter in re.findall("%-?(.)", pattern)), default=DAY)
    return GRAINS.get(call.name)


def _bucket_grain(row: Row, call: Call) -> int | None:
    """The length that every bucket's start is a multiple of, given its width and any origin or offset."""
    micros = DAY * 10**6
    for arg in (call.args[0], *(arg for arg in call.args[2:] if arg.type.name != "VARCHAR")):
        if (number := known_number(row, arg)) is None:
            return None
        if arg.type.name != "DATE":
            micros = math.gcd(micros, split_interval(number)[2] if arg.type.name == "INTERVAL" else number)
    return None if micros % 10**6 else micros // 10**6


def _is_monthly(row: Row, call: Call) -> bool:
    if call.name == "date_trunc":
        return unit_of(row, call.args[0]) in _MONTHLY
    if call.name == "time_bucket" and len(call.args) == 2:
        months, *rest = split_interval(known_number(row, call.args[0]) or 0)
        return months > 0 and not any(rest)
    return call.name in _MONTHLY


def look_up_by_month(row: Row, call: Call) -> Value | None:
    """Where a far-off date would make a table of days long."""
    argument = varying_argument(call) if call.name in (*_MONTHLY, "date_trunc", "time_bucket") else None
    if argument is None or infinity(argument.type) is None or argument.type == TIMESTAMPTZ:
        return None
    value, day = finite(row, argument), ticks_a_day(argument.type)
    if value is None or min(value.span, (value.high - value.low) // day) < _MANY_PERIODS or not _is_monthly(row, call):
        return None
    month = month_number(row.ir, divided(row.ir, value, day, "floor", BIGINT))
    if month.span >= MAX_ENTRIES:
        return None

    def starts() -> pa.Array:
        months = np.arange(month.low, month.high + 1) - JANUARY_1970
        days = months.astype("M8[M]").astype("M8[D]").astype(physical_dtype(value.type))
        return to_arrow(np.maximum(days * day, value.low), None, value.type)

    return read_table(row, over_placeholder(call, argument), month, ("months", value.low, month.span), starts)


def look_up_by_period(row: Row, call: Call) -> Value | None:
    argument = varying_argument(call)
    if argument is None or not argument.type.is_timestamp:
        return None
    is_shift = call.name in ("+", "-") and call.type == argument.type and call.type in (TIMESTAMP, TIMESTAMPTZ)
    seconds = DAY if is_shift else _grain(row, call)
    if not seconds or (value := finite(row, argument)) is None:
        return None
    if value.type.name == "TIMESTAMPTZ":
        seconds = math.gcd(seconds, _QUARTER_HOUR)
    ir, length, function = row.ir, seconds * ticks(value.type), over_placeholder(call, argument)
    period = divided(ir, value, length, "floor", BIGINT)
    if period.span >= MAX_ENTRIES:
        return None
    found = read_table(
        row,
        shift_of(function) if is_shift else function,
        period,
        ("periods", length, period.low, period.span),
        lambda: number_range(value.type, period.low * length, length, period.span),
        same_as=lambda: number_range(value.type, period.low * length + length - 1, length, period.span),
    )
    if is_shift:
        return within(ir, combine(ir, "+", value, as_integer(found), call.type), finite_limits(call.type))
    return found


def in_local_time(row: Row, call: Call) -> Value | None:
    """A function of instants that are too far apart for a table of quarter hours, as one of their local times."""
    argument = varying_argument(call) if call.name in _OF_LOCAL_TIME else None
    if argument is None or argument.type != TIMESTAMPTZ or not _grain(row, call):
        return None
    ir, value = row.ir, finite(row, argument)
    if value is None or min(value.span, (value.high - value.low) // (_QUARTER_HOUR * 10**6)) < 4 * _MANY_PERIODS:
        return None
    unit = unit_of(row, call.args[0]) if call.name == "date_trunc" else "day"
    if unit not in ("minute", "hour", "day", "week", "month", "quarter", "year") or not is_gregorian(row.context):
        return None
    local = as_integer(row.holding(value).evaluate(Call("cast", (Ref(0, TIMESTAMPTZ),), TIMESTAMP)))
    # The two types number the years before the first differently.
    local = within(ir, local, (FIRST_DAY * DAY * 10**6, TIMESTAMP.limits[1]), Check.DATE_OUT_OF_RANGE)
    function = replaced(call, {argument: Ref(0, TIMESTAMP)})
    if call.name != "date_trunc":
        return row.holding(local).evaluate(function)
    assert isinstance(function, Call)
    truncated = as_integer(row.holding(local).evaluate(Call(call.name, function.args, TIMESTAMP)))
    if UNITS[unit] >= DAY:
        return row.holding(truncated).evaluate(Call("cast", (Ref(0, TIMESTAMP),), TIMESTAMPTZ))
    earlier = value.term - (local.term - truncated.term)
    return computed(ir, TIMESTAMPTZ, earlier, value.null, value.low - UNITS[unit] * 10**6, value.high)
