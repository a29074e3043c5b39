"""Dates and timestamps, where fixed lengths of time make a function arithmetic. See `periods` for calendars."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from massively_duck.codegen.builder import Builder
from massively_duck.codegen.exact import affine, combine, computed, divided, within
from massively_duck.codegen.intrinsics import intrinsic
from massively_duck.codegen.ir import F64, I64, I128, Check, Term, both, either, eq, negated
from massively_duck.codegen.pipeline import Context, Row
from massively_duck.codegen.scalar.constants import known_number, known_text, ranged
from massively_duck.codegen.values import Integer, Real, Value, as_integer, boolean, code_of, from_code
from massively_duck.plan.expressions import Call, Expr, Parameter, refs
from massively_duck.plan.literals import MICROSECONDS_PER_DAY, split_interval
from massively_duck.plan.render_expression import builtin
from massively_duck.plan.types import BIGINT, HUGEINT, INTERVAL, TICKS_PER_SECOND, TIMESTAMP, TIMESTAMPTZ, SqlType

MINUTE, HOUR, DAY = 60, 3600, 86400
# The last offset that was not a whole number of minutes ended in January 1972.
_WHOLE_MINUTE_ZONES_SINCE = 64_000_000

# The seconds for which a timestamp stays the same when it is truncated to each unit.
UNITS = {
    **dict.fromkeys(["day", "week", "month", "quarter", "year", "isoyear", "decade", "century", "millennium"], DAY),
    "hour": HOUR,
    "minute": MINUTE,
    "second": 1,
}
# A part of a time of day: its length, and how many there are before it starts again.
_CLOCK_PARTS = {"hour": (HOUR, 24), "minute": (MINUTE, 60), "second": (1, 60)}
# An infinity hides how far the finite values go, which is then taken to be from year 1 to 9999.
FIRST_DAY, LAST_DAY = -719_162, 2_932_897
_IRREGULAR_PLURALS = {"centuries": "century", "millennia": "millennium"}
# DuckDB binds these, and raises at the first row.
_MISSING_CASTS = {("TIMESTAMP_NS", "TIMESTAMP_S")}
# Monday 3 January 2000, from which `time_bucket` counts fixed lengths of time.
_BUCKET_ORIGIN = 10_959 * MICROSECONDS_PER_DAY


def ticks(sql_type: SqlType) -> int:
    """In a second."""
    return TICKS_PER_SECOND.get(sql_type.name, 10**6)


def finite_limits(sql_type: SqlType) -> tuple[int, int]:
    """Inside the infinities, and far enough inside that DuckDB's own calendar arithmetic does not overflow."""
    if sql_type.name == "DATE":
        return -(10**8), 10**8
    bound = min(10**8 * DAY * ticks(sql_type), 9 * 10**18)
    return -bound, bound


def finite(row: Row, expr: Expr) -> Integer | None:
    value = as_integer(row.evaluate(expr))
    low, high = finite_limits(value.type)
    return value if low <= value.low and value.high <= high else None


def _is_local(sql_type: SqlType) -> bool:
    return sql_type.is_timestamp and sql_type.name != "TIMESTAMPTZ"


def _cast(row: Row, call: Call) -> Value | None:
    ir, source, target = row.ir, call.args[0].type, call.type
    if not ((source.name == "DATE" or _is_local(source)) and (target.name in ("DATE", "TIME") or _is_local(target))):
        return None
    value = finite(row, call.args[0])
    if value is None:
        return None
    if source.name == "DATE":
        if target.name == "TIME":
            return None
        return within(ir, affine(ir, value, target, DAY * ticks(target)), finite_limits(target))
    if (source.name, target.name) in _MISSING_CASTS:
        return None
    if ticks(target) < ticks(source):
        value = divided(ir, value, ticks(source) // ticks(target), "round", target)
    else:
        value = affine(ir, value, target, ticks(target) // ticks(source))
    if target.name == "TIME":
        return _clock_part(ir, value, 1, MICROSECONDS_PER_DAY, target)
    if target.name == "DATE":
        return divided(ir, value, MICROSECONDS_PER_DAY, "floor", target)
    return within(ir, value, finite_limits(target))


def is_gregorian(context: Context) -> bool:
    """Whether the session's calendar is."""
    evaluator = context.evaluator

    def ask() -> bool:
        return bool(evaluator.evaluate(builtin("current_setting", "'Calendar'")).column(0)[0].as_py() == "gregorian")

    return context.reuse(("calendar", evaluator.settings.fingerprint), ask)


def _has_months(interval: int) -> bool:
    return split_interval(interval)[0] != 0


def _is_clock_time(interval: int) -> bool:
    return split_interval(interval)[:2] == (0, 0)


def _holds_for(row: Row, expr: Expr, test: Callable[[int], bool]) -> bool:
    if isinstance(expr, Parameter):
        return row.context.assume(expr, test)
    return (number := known_number(row, expr)) is not None and test(number)


def _micros(interval: int) -> int:
    _, days, micros = split_interval(interval)
    return days * MICROSECONDS_PER_DAY + micros


def fixed_micros(row: Row, expr: Expr) -> int | None:
    """The length of a constant interval that has no months."""
    packed = known_number(row, expr) if expr.type.name == "INTERVAL" else None
    return None if packed is None or _has_months(packed) else _micros(packed)


def _operand(row: Row, call: Call, operand: Expr) -> Integer | None:
    """Beside another column, an infinity that is reached fails a check. Alone, it is left to `around_infinities`."""
    value = as_integer(row.evaluate(operand))
    if infinity(value.type) is None:
        return value
    if all(map(refs, call.args)):
        return within(row.ir, value, finite_limits(value.type), Check.DATE_OUT_OF_RANGE)
    return finite(row, operand)


def _shift(row: Row, call: Call) -> Value | None:
    ir, kinds = row.ir, tuple(arg.type.name for arg in call.args)
    if kinds in (("DATE", "INTEGER"), ("INTEGER", "DATE"), ("DATE", "DATE")):
        x, y = (_operand(row, call, arg) for arg in call.args)
        if x is None or y is None:
            return None
        result = combine(ir, call.name, x, y, call.type)
        return within(ir, result, finite_limits(call.type)) if call.type.name == "DATE" else result
    if kinds in (("DATE", "TIME"), ("TIME", "DATE")):
        day, time = (_operand(row, call, call.args[kinds.index(kind)]) for kind in ("DATE", "TIME"))
        if day is None or time is None:
            return None
        moment = combine(ir, "+", affine(ir, day, call.type, MICROSECONDS_PER_DAY), time, call.type)
        return within(ir, moment, finite_limits(call.type))
    if kinds == ("TIMESTAMP", "TIMESTAMP"):
        end, start = (_operand(row, call, arg) for arg in call.args)
        return None if end is None or start is None else elapsed(ir, end, start)
    if kinds[0] not in ("DATE", "TIMESTAMP", "TIMESTAMPTZ") or kinds[1:] != ("INTERVAL",):
        return None
    if (value := finite(row, call.args[0])) is None:
        return None
    if kinds[0] == "TIMESTAMPTZ" and not (_holds_for(row, call.args[1], _is_clock_time) and is_gregorian(row.context)):
        return None
    factor, interval = MICROSECONDS_PER_DAY if kinds[0] == "DATE" else 1, call.args[1]
    if isinstance(interval, Parameter):
        if row.context.assume(interval, _has_months):
            return None
        length = ranged(row, interval, HUGEINT, _micros)
        shifted = combine(ir, call.name, affine(ir, value, call.type, factor), length, call.type)
    elif (micros := fixed_micros(row, interval)) is not None:
        shifted = affine(ir, value, call.type, factor, micros if call.name == "+" else -micros)
    else:
        return None
    return within(ir, shifted, finite_limits(call.type))


def elapsed(ir: Builder, end: Integer, start: Integer) -> Integer:
    """The interval between two finite timestamps, in days of 24 hours and the rest."""
    micros = within(ir, combine(ir, "-", end, start, BIGINT), BIGINT.limits)
    return computed(ir, INTERVAL, intrinsic("elapsed_interval", micros.term), micros.null, *INTERVAL.limits)


def _ignores_zone(value: Integer, seconds: int) -> bool:
    if value.type.name == "TIMESTAMPTZ":
        return seconds <= MINUTE and value.low >= _WHOLE_MINUTE_ZONES_SINCE * 10**6
    return _is_local(value.type) or value.type.name == "TIME"


def _clock_part(ir: Builder, value: Integer, unit: int, count: int, sql_type: SqlType) -> Integer:
    units = divided(ir, value, unit, "floor", BIGINT).term.to(I64)
    return computed(ir, sql_type, (units % count + count) % count, value.null, 0, count - 1)


def _clock(row: Row, call: Call) -> Value | None:
    seconds, count = _CLOCK_PARTS[call.name]
    value = finite(row, call.args[0]) if call.args[0].type.name.startswith("TIME") else None
    if value is None or not _ignores_zone(value, seconds * count):
        return None
    if (call.name, value.type.name) == ("hour", "TIME"):  # 24:00:00 is a time.
        return divided(row.ir, value, HOUR * 10**6, "floor", call.type)
    return _clock_part(row.ir, value, seconds * ticks(value.type), count, call.type)


def unit_of(row: Row, expr: Expr) -> str:
    unit = (known_text(row, expr) or "").lower()
    return _IRREGULAR_PLURALS.get(unit) or unit.removesuffix("s")


def _floored(ir: Builder, value: Integer, unit: int) -> Integer:
    """A multiple of `unit`, with the multiplier as its code."""
    units = divided(ir, value, unit, "floor", value.type)
    like = replace(units, low=units.low * unit, high=units.high * unit, step=unit)
    return from_code(ir, like, code_of(ir, units), value.null)


def _truncate(row: Row, call: Call) -> Value | None:
    unit = unit_of(row, call.args[0])
    if unit not in ("day", "hour", "minute", "second") or call.args[1].type != call.type or not call.type.is_timestamp:
        return None
    value = finite(row, call.args[1])
    if value is None or not _ignores_zone(value, UNITS[unit]):
        return None
    return _floored(row.ir, value, UNITS[unit] * ticks(call.type))


def _time_bucket(row: Row, call: Call) -> Value | None:
    width = fixed_micros(row, call.args[0]) if len(call.args) == 2 and call.type in (TIMESTAMP, TIMESTAMPTZ) else None
    value = finite(row, call.args[1]) if width and 0 < width < _BUCKET_ORIGIN else None
    if value is None or width is None or (call.type == TIMESTAMPTZ and not is_gregorian(row.context)):
        return None
    ir, offset = row.ir, _BUCKET_ORIGIN % width
    return affine(ir, _floored(ir, affine(ir, value, call.type, add=-offset), width), call.type, add=offset)


def _epoch(row: Row, call: Call) -> Value | None:
    if (call.name, call.args[0].type.name) == ("epoch", "INTERVAL"):
        length = row.evaluate(call.args[0])
        return Real(call.type, row.ir.let(F64, intrinsic("interval_seconds", length.term)), length.null)
    takes = (TIMESTAMP, TIMESTAMPTZ) if call.name == "epoch_us" else (TIMESTAMP,)
    value = finite(row, call.args[0]) if call.args[0].type in takes else None
    if value is None:
        return None
    if call.name == "epoch_us":
        return replace(value, type=call.type)
    return Real(call.type, row.ir.let(F64, value.term.to(F64) / 1e6), value.null)


def infinity(sql_type: SqlType) -> int | None:
    """The physical value of a type's `infinity`. Its negative is `-infinity`."""
    return sql_type.limits[1] if sql_type.name == "DATE" or sql_type.is_timestamp else None


def ticks_a_day(sql_type: SqlType) -> int:
    return 1 if sql_type.name == "DATE" else DAY * ticks(sql_type)


def is_infinite(ir: Builder, value: Integer) -> Term:
    end = ir.scalar("infinity", I64, value.type.limits[1], of=value.term)
    return ir.condition(either(eq(value.term, end), eq(value.term, -end)))


def _test(row: Row, call: Call) -> Value | None:
    if infinity(call.args[0].type) is None:
        return None
    value = as_integer(row.evaluate(call.args[0]))
    infinite = is_infinite(row.ir, value)
    return boolean(row.ir, infinite if call.name == "isinf" else negated(infinite), value.null)


def _normalize(row: Row, call: Call) -> Value:
    """DuckDB groups and compares intervals through this."""
    ir, value = row.ir, row.evaluate(call.args[0])
    ir.fail_if(both(negated(intrinsic("can_be_normalized", value.term)), negated(value.null)), Check.OVERFLOW)
    return Integer(call.type, ir.let(I128, intrinsic("normalized_interval", value.term)), value.null, *call.type.limits)


FUNCTIONS = {
    **dict.fromkeys(_CLOCK_PARTS, _clock),
    **dict.fromkeys(("cast", "try_cast"), _cast),
    **dict.fromkeys(("+", "-"), _shift),
    **dict.fromkeys(("epoch", "epoch_us"), _epoch),
    **dict.fromkeys(("isfinite", "isinf"), _test),
    "normalized_interval": _normalize,
    "date_trunc": _truncate,
    "time_bucket": _time_bucket,
}
