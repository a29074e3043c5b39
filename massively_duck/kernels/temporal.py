"""Dates and timestamps. Fixed lengths of time are arithmetic; DuckDB tabulates calendars and time zones."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import TYPE_CHECKING

from massively_duck.kernels.arithmetic import affine, combine, computed, divided, within
from massively_duck.kernels.code import TRUE, Check, Code, Weight, both, negated
from massively_duck.kernels.value_tables import (
    MAX_ENTRIES,
    constant_number,
    constant_text,
    number_range,
    over_placeholder,
    read_table,
    varying_argument,
)
from massively_duck.kernels.values import Integer, Real, Value, as_integer, boolean, code_of, from_code
from massively_duck.plan.expressions import Call, Expr
from massively_duck.plan.types import BIGINT, TICKS_PER_SECOND, SqlType

if TYPE_CHECKING:
    from massively_duck.kernels.pipeline import Row

MINUTE, HOUR, DAY = 60, 3600, 86400

# Today every time zone is a whole number of these from UTC. A table checks each entry, so older times are safe too.
_QUARTER_HOUR = 900

# The last offset that was not a whole number of minutes ended in January 1972.
_WHOLE_MINUTE_ZONES_SINCE = 64_000_000

_CALENDAR_PARTS = (
    "year month day dayofmonth quarter week weekofyear yearweek dayofweek weekday isodow isoyear dayofyear decade "
    "century millennium era dayname monthname last_day"
)

# The seconds for which each of these functions of a timestamp keeps its value.
GRAINS = {**dict.fromkeys(_CALENDAR_PARTS.split(), DAY), "hour": HOUR, "strftime": None}

_UNITS = {
    **dict.fromkeys(["day", "week", "month", "quarter", "year", "isoyear", "decade", "century", "millennium"], DAY),
    "hour": HOUR,
    "minute": MINUTE,
    "second": 1,
}
_FORMAT_GRAINS = {**dict.fromkeys("aAwudbhBmyYGjUVWx%", DAY), **dict.fromkeys("HIp", HOUR), "M": MINUTE}

# A part of a time of day: its length, and how many there are before it starts again.
_CLOCK_PARTS = {"hour": (HOUR, 24), "minute": (MINUTE, 60), "second": (1, 60)}

# DuckDB binds these, and raises at the first row.
_MISSING_CASTS = {("TIMESTAMP_NS", "TIMESTAMP_S")}

# Monday 3 January 2000, from which `time_bucket` counts fixed lengths of time.
_BUCKET_ORIGIN = 10_959 * DAY * 10**6


def _ticks(sql_type: SqlType) -> int:
    return TICKS_PER_SECOND.get(sql_type.name, 10**6)


def finite_limits(sql_type: SqlType) -> tuple[int, int]:
    """Inside the infinities, and far enough inside that DuckDB's own calendar arithmetic does not overflow."""
    if sql_type.name == "DATE":
        return -(10**8), 10**8
    bound = min(10**8 * DAY * _ticks(sql_type), 9 * 10**18)
    return -bound, bound


def _finite(row: Row, expr: Expr) -> Integer | None:
    value = as_integer(row.evaluate(expr))
    low, high = finite_limits(value.type)
    return value if low <= value.low and value.high <= high else None


def _is_local(sql_type: SqlType) -> bool:
    return sql_type.is_timestamp and sql_type.name != "TIMESTAMPTZ"


def _cast(row: Row, call: Call) -> Value | None:
    source, target = call.args[0].type, call.type
    if not ((source.name == "DATE" or _is_local(source)) and (target.name in ("DATE", "TIME") or _is_local(target))):
        return None
    value = _finite(row, call.args[0])
    if value is None:
        return None
    code = row.code
    if source.name == "DATE":
        if target.name == "TIME":
            return None
        return within(code, affine(code, value, target, DAY * _ticks(target)), finite_limits(target))
    if (source.name, target.name) in _MISSING_CASTS:
        return None
    if _ticks(target) < _ticks(source):
        value = divided(code, value, _ticks(source) // _ticks(target), "round", target)
    else:
        value = affine(code, value, target, _ticks(target) // _ticks(source))
    if target.name == "TIME":
        return _clock_part(code, value, 1, DAY * 10**6, target)
    if target.name == "DATE":
        return divided(code, value, DAY * 10**6, "floor", target)
    return within(code, value, finite_limits(target))


def _fixed_micros(expr: Expr) -> int | None:
    """The length of a constant interval that has no months."""
    packed = constant_number(expr) if expr.type.name == "INTERVAL" else None
    if packed is None or packed % 2**32:
        return None
    days = ((packed >> 32) + 2**31) % 2**32 - 2**31
    return days * DAY * 10**6 + (packed >> 64) // 1000


def _shift(row: Row, call: Call) -> Value | None:
    code, kinds = row.code, tuple(arg.type.name for arg in call.args)
    if kinds in (("DATE", "INTEGER"), ("INTEGER", "DATE"), ("DATE", "DATE")):
        x, y = (_finite(row, arg) if arg.type.name == "DATE" else as_integer(row.evaluate(arg)) for arg in call.args)
        if x is None or y is None:
            return None
        result = combine(code, call.name, x, y, call.type)
        return within(code, result, finite_limits(call.type)) if call.type.name == "DATE" else result
    if kinds == ("TIMESTAMP", "TIMESTAMP"):
        return _elapsed(row, call)
    if kinds not in (("DATE", "INTERVAL"), ("TIMESTAMP", "INTERVAL")):
        return None
    micros, value = _fixed_micros(call.args[1]), _finite(row, call.args[0])
    if micros is None or value is None:
        return None
    factor = DAY * 10**6 if kinds[0] == "DATE" else 1
    shifted = affine(code, value, call.type, factor, micros if call.name == "+" else -micros)
    return within(code, shifted, finite_limits(call.type))


def _elapsed(row: Row, call: Call) -> Value | None:
    end, start = (_finite(row, arg) for arg in call.args)
    if end is None or start is None:
        return None
    micros = within(row.code, combine(row.code, "-", end, start, BIGINT), BIGINT.limits)
    return computed(row.code, call.type, f"elapsed_interval({micros.text})", micros.null, *call.type.limits)


def _ignores_zone(value: Integer, seconds: int) -> bool:
    if value.type.name == "TIMESTAMPTZ":
        return seconds <= MINUTE and value.low >= _WHOLE_MINUTE_ZONES_SINCE * 10**6
    return _is_local(value.type) or value.type.name == "TIME"


def _clock_part(code: Code, value: Integer, unit: int, count: int, sql_type: SqlType) -> Integer:
    units = divided(code, value, unit, "floor", BIGINT).text
    return computed(code, sql_type, f"({units} % {count}ll + {count}ll) % {count}ll", value.null, 0, count - 1)


def _clock(row: Row, call: Call) -> Value | None:
    seconds, count = _CLOCK_PARTS[call.name]
    value = _finite(row, call.args[0]) if call.args[0].type.name.startswith("TIME") else None
    if value is None or not _ignores_zone(value, seconds * count):
        return None
    if (call.name, value.type.name) == ("hour", "TIME"):  # 24:00:00 is a time.
        return divided(row.code, value, HOUR * 10**6, "floor", call.type)
    return _clock_part(row.code, value, seconds * _ticks(value.type), count, call.type)


def _unit(expr: Expr) -> str:
    return (constant_text(expr) or "").lower().removesuffix("s")


def _floored(code: Code, value: Integer, unit: int) -> Integer:
    """A multiple of `unit`, with the multiplier as its code."""
    units = divided(code, value, unit, "floor", value.type)
    like = replace(units, low=units.low * unit, high=units.high * unit, step=unit)
    return from_code(code, like, code_of(code, units), value.null)


def _truncate(row: Row, call: Call) -> Value | None:
    unit = _unit(call.args[0])
    if unit not in ("day", "hour", "minute", "second") or call.args[1].type != call.type or not call.type.is_timestamp:
        return None
    value = _finite(row, call.args[1])
    if value is None or not _ignores_zone(value, _UNITS[unit]):
        return None
    return _floored(row.code, value, _UNITS[unit] * _ticks(call.type))


def _bucket_seconds(call: Call) -> int | None:
    """The width of a `time_bucket` that divides a day, so that its origin does not matter."""
    micros = _fixed_micros(call.args[0]) if len(call.args) == 2 else None
    return micros // 10**6 if micros and micros > 0 and not micros % 10**6 and not DAY * 10**6 % micros else None


def _time_bucket(row: Row, call: Call) -> Value | None:
    width = _fixed_micros(call.args[0]) if len(call.args) == 2 and call.type.name == "TIMESTAMP" else None
    value = _finite(row, call.args[1]) if width and 0 < width < _BUCKET_ORIGIN else None
    if value is None or width is None:
        return None
    code, offset = row.code, _BUCKET_ORIGIN % width
    return affine(code, _floored(code, affine(code, value, call.type, add=-offset), width), call.type, add=offset)


def _difference(row: Row, call: Call) -> Value | None:
    unit, kind = _unit(call.args[0]), call.args[1].type.name
    if (kind, unit) != ("DATE", "day") and (kind != "TIMESTAMP" or unit not in ("day", "hour", "minute", "second")):
        return None
    start, end = _finite(row, call.args[1]), _finite(row, call.args[2])
    if start is None or end is None:
        return None
    length = 1 if kind == "DATE" else _UNITS[unit] * 10**6
    start, end = (divided(row.code, value, length, "floor", call.type) for value in (start, end))
    return combine(row.code, "-", end, start, call.type)


def _epoch(row: Row, call: Call) -> Value | None:
    if (call.name, call.args[0].type.name) == ("epoch", "INTERVAL"):
        length = row.evaluate(call.args[0])
        return Real(call.type, row.code.let("f64", f"interval_seconds({length.text})"), length.null)
    value = _finite(row, call.args[0]) if call.args[0].type.name == "TIMESTAMP" else None
    if value is None:
        return None
    if call.name == "epoch_us":
        return replace(value, type=call.type)
    return Real(call.type, row.code.let("f64", f"(f64){value.text} / 1e6"), value.null)


def infinity(sql_type: SqlType) -> int | None:
    """The physical value of a type's `infinity`. Its negative is `-infinity`."""
    return sql_type.limits[1] if sql_type.name == "DATE" or sql_type.is_timestamp else None


def ticks_a_day(sql_type: SqlType) -> int:
    return 1 if sql_type.name == "DATE" else DAY * _ticks(sql_type)


def is_infinite(code: Code, value: Integer) -> str:
    end = code.scalar("infinity", "i64", value.type.limits[1], of=value.text)
    return code.condition(f"(({value.text} == {end}) | ({value.text} == -{end}))")


def _test(row: Row, call: Call) -> Value | None:
    if infinity(call.args[0].type) is None:
        return None
    value = as_integer(row.evaluate(call.args[0]))
    infinite = is_infinite(row.code, value)
    return boolean(row.code, infinite if call.name == "isinf" else negated(infinite), value.null)


def _normalize(row: Row, call: Call) -> Value:
    """DuckDB groups and compares intervals through this."""
    code, value = row.code, row.evaluate(call.args[0])
    code.weigh(Weight.HEAVY)
    whole = code.define("bool", TRUE, "is")
    text = code.define("const i128", f"normalized_interval({value.text}, {whole})", "v")
    code.fail_if(both(negated(whole), negated(value.null)), Check.OVERFLOW)
    return Integer(call.type, text, value.null, *call.type.limits)


def _grain(call: Call) -> int | None:
    if call.name in ("cast", "try_cast"):
        return DAY if call.type.name == "DATE" else None
    if call.name == "date_trunc":
        return _UNITS.get(_unit(call.args[0]))
    if call.name == "time_bucket":
        return _bucket_seconds(call)
    if call.name == "strftime":
        pattern = next(filter(None, map(constant_text, call.args)), "%?")
        return min((_FORMAT_GRAINS.get(letter, 0) for letter in re.findall("%-?(.)", pattern)), default=DAY)
    return MINUTE if call.name == "minute" else GRAINS.get(call.name)


def look_up_by_period(row: Row, call: Call) -> Value | None:
    """A function of a timestamp that holds still for a day, an hour or a minute, from a table of those periods."""
    argument, seconds = varying_argument(call), _grain(call)
    value = _finite(row, argument) if argument and seconds and argument.type.is_timestamp else None
    if value is None or argument is None or not seconds:
        return None
    if value.type.name == "TIMESTAMPTZ" and seconds % _QUARTER_HOUR == 0:
        seconds = _QUARTER_HOUR
    length = seconds * _ticks(value.type)
    period = divided(row.code, value, length, "floor", BIGINT)
    if period.span >= MAX_ENTRIES:
        return None
    return read_table(
        row,
        over_placeholder(call, argument),
        period,
        ("periods", length, period.low, period.span),
        lambda: number_range(value.type, period.low * length, length, period.span),
        same_as=lambda: number_range(value.type, period.low * length + length - 1, length, period.span),
    )


FUNCTIONS = {
    **dict.fromkeys(_CLOCK_PARTS, _clock),
    **dict.fromkeys(("cast", "try_cast"), _cast),
    **dict.fromkeys(("+", "-"), _shift),
    **dict.fromkeys(("date_diff", "datediff"), _difference),
    **dict.fromkeys(("epoch", "epoch_us"), _epoch),
    **dict.fromkeys(("isfinite", "isinf"), _test),
    "normalized_interval": _normalize,
    "date_trunc": _truncate,
    "time_bucket": _time_bucket,
}
