"""The few constant expressions that are worked out here, exactly, so that most queries need no call to DuckDB."""

from __future__ import annotations

import datetime
import operator
import re
from collections.abc import Callable, Sequence

from massively_duck.plan.expressions import Const
from massively_duck.plan.types import DATE, INTERVAL, TIMESTAMP, SqlType

EPOCH_ORDINAL = datetime.date(1970, 1, 1).toordinal()
MICROSECONDS_PER_DAY = 86_400 * 10**6

_EPOCH = datetime.datetime(1970, 1, 1)
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII)
_ISO_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d( [0-2]\d:\d\d:\d\d)?", re.ASCII)
_SHORT_INTEGER = re.compile(r"-?\d{1,9}", re.ASCII)
_ARITHMETIC: dict[str, Callable[[int, int], int]] = {"+": operator.add, "-": operator.sub, "*": operator.mul}
# Months and days in one unit.
_INTERVAL_UNITS = {"to_years": (12, 0), "to_months": (1, 0), "to_weeks": (0, 7), "to_days": (0, 1)}
# Every month has this day, so adding months to an earlier one never has to clamp.
_LAST_COMMON_DAY = 28


def pack_interval(months: int, days: int, microseconds: int) -> int | None:
    """An interval's physical value, or None if it has none."""
    if max(abs(months), abs(days)) >= 2**31 or abs(microseconds * 1000) >= 2**63:
        return None
    return months % 2**32 + (days % 2**32 << 32) + (microseconds * 1000 << 64)


def split_interval(value: int) -> tuple[int, int, int]:
    """Months, days and microseconds."""
    months, days = (((value >> shift) + 2**31) % 2**32 - 2**31 for shift in (0, 32))
    return months, days, (value >> 64) // 1000


def fold(name: str, args: Sequence[Const], result: SqlType) -> Const | None:
    """The call's value, or None where it takes DuckDB to be sure."""
    if name == "cast" and args[0].value is None:
        return Const(None, result)
    try:
        value = _cast(args[0], result) if name == "cast" else _apply(name, args, result)
    except (ValueError, OverflowError):  # A day that Python's calendar does not have.
        return None
    if value is None or (isinstance(value, int) and not result.limits[0] <= value <= result.limits[1]):
        return None
    return Const(value, result)


def _cast(constant: Const, target: SqlType) -> int | float | None:
    value, source = constant.value, constant.type
    if isinstance(value, str):
        return _parse(value, target) if source.name == "VARCHAR" else None
    if not isinstance(value, int):
        return None
    if source.is_exact_number and target.is_exact_number and target.scale >= source.scale:
        return value * int(10 ** (target.scale - source.scale))
    if source.is_exact_number and target.name == "DOUBLE" and abs(value) <= 2**53 and source.scale <= 22:
        return value / float(10**source.scale)  # Both are exact as doubles, so there is one rounding.
    if source == DATE and target == TIMESTAMP:
        return _microseconds(_midnight(value))
    return None


def _parse(text: str, target: SqlType) -> int | None:
    if target == DATE and _ISO_DATE.fullmatch(text):
        return datetime.date.fromisoformat(text).toordinal() - EPOCH_ORDINAL
    if target == TIMESTAMP and _ISO_TIMESTAMP.fullmatch(text):
        return _microseconds(datetime.datetime.fromisoformat(text))
    if target.is_integer and _SHORT_INTEGER.fullmatch(text):
        return int(text)
    return None


def _apply(name: str, args: Sequence[Const], result: SqlType) -> int | None:
    values = [arg.value for arg in args if isinstance(arg.value, int)]
    if len(values) != len(args):
        return None
    if name in _INTERVAL_UNITS:
        months, days = _INTERVAL_UNITS[name]
        return pack_interval(months * values[0], days * values[0], 0)
    if name not in _ARITHMETIC or len(args) != 2:
        return None
    left, right = args[0].type, args[1].type
    if left.is_exact_number and right.is_exact_number and result.is_exact_number:
        scales = {left.scale + right.scale} if name == "*" else {left.scale, right.scale}
        return _ARITHMETIC[name](*values) if scales == {result.scale} else None
    if (left, right, result) == (DATE, INTERVAL, TIMESTAMP):
        months, days, microseconds = (_ARITHMETIC[name](0, part) for part in split_interval(values[1]))
        start = _midnight(values[0])
        if months and start.day > _LAST_COMMON_DAY:
            return None
        year, month = divmod(start.year * 12 + start.month - 1 + months, 12)
        return _microseconds(start.replace(year, month + 1) + datetime.timedelta(days, microseconds=microseconds))
    return None


def _midnight(days: int) -> datetime.datetime:
    return _EPOCH + datetime.timedelta(days)


def _microseconds(moment: datetime.datetime) -> int:
    return (moment - _EPOCH) // datetime.timedelta(microseconds=1)
