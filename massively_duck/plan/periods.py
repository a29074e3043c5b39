"""How long a function of a moment keeps one value, which tells how many groups it makes."""

from __future__ import annotations

import re
from collections.abc import Sequence

from massively_duck.plan.expressions import Call, Const
from massively_duck.plan.literals import MICROSECONDS_PER_DAY, split_interval
from massively_duck.plan.types import DATE, INTERVAL

_UNIT_DAYS = {"year": 365, "quarter": 91, "month": 30, "week": 7, "day": 1, "hour": 1 / 24, "minute": 1 / 1440}
_UNIT_DAYS["second"] = 1 / 86_400
_UNIT_OF_SPECIFIERS = {"Yy": "year", "mbB": "month", "UWV": "week", "aAdjuwx": "day", "HIp": "hour", "M": "minute"}
_SPECIFIER = re.compile(r"%-?(\w)")


def period_days(call: Call, constants: Sequence[Const]) -> float | None:
    """None if it is not known. `constants` are those of its arguments that are no column."""
    given = constants[0] if constants and constants[0].value is not None else None
    if call.name == "year":
        return _UNIT_DAYS["year"]
    if given and call.name == "date_trunc":
        return _UNIT_DAYS.get(str(given.value).lower().removesuffix("s"))
    if given and call.name == "time_bucket" and given.type == INTERVAL and isinstance(given.value, int):
        months, days, micros = split_interval(given.value)
        return abs(months * _UNIT_DAYS["month"] + days + micros / MICROSECONDS_PER_DAY) or None
    if given and call.name == "strftime":
        return min(map(_specifier_days, _SPECIFIER.findall(str(given.value))), default=None)
    return 1 if call.type == DATE else None


def _specifier_days(letter: str) -> float:
    return _UNIT_DAYS[next((unit for letters, unit in _UNIT_OF_SPECIFIERS.items() if letter in letters), "second")]
