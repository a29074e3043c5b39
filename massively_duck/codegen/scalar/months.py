"""The Gregorian calendar's months, by arithmetic."""

from __future__ import annotations

import numpy as np

from massively_duck.codegen.builder import Builder
from massively_duck.codegen.exact import computed
from massively_duck.codegen.ir import I32, U32, Term, either, select
from massively_duck.codegen.values import Integer
from massively_duck.plan.types import BIGINT

JANUARY_1970 = 1970 * 12
LONGEST_MONTH = 31
_DAYS_A_CYCLE, _YEARS_A_CYCLE = 146_097, 400
# Days are counted from a 1 March, so that a leap day ends its year. It lies so far back that none is negative.
_CYCLES_BEFORE, _MARCH_0_TO_1970 = 700, 719_468


def month_number(ir: Builder, days: Integer) -> Integer:
    """Twelve times the year plus the months since January, of a finite date."""
    count = ir.let(U32, days.term.to(I32) + (_MARCH_0_TO_1970 + _CYCLES_BEFORE * _DAYS_A_CYCLE), "days")
    day = ir.let(U32, count % _DAYS_A_CYCLE, "day")
    year = ir.let(U32, (day - day / 1460 + day / 36_524 - day / 146_096) / 365, "year")
    since_march = ((day - (year * 365 + year / 4 - year / 100)) * 5 + 2) / 153
    months = ((count / _DAYS_A_CYCLE * _YEARS_A_CYCLE + year) * 12 + since_march + 2).to(I32)
    low, high = np.array([days.low, days.high], "M8[D]").astype("M8[M]").astype("i8") + JANUARY_1970
    return computed(ir, BIGINT, months - _CYCLES_BEFORE * _YEARS_A_CYCLE * 12, days.null, int(low), int(high))


def days_in_next_months(ir: Builder, days: Integer, months: Integer) -> Integer:
    """From a date to the same day so many months later, or to that month's last day if it has no such day."""
    month = month_number(ir, days).term
    later = ir.let(I32, month + months.term.to(I32), "month")
    same_day = ir.let(I32, _first_day(ir, later) - _first_day(ir, month), "days")
    last_day = ir.let(I32, _first_day(ir, later + 1) - 1 - days.term.to(I32), "days")
    gained = select(same_day < last_day, same_day, last_day)
    low, high = min(months.low, 0) * LONGEST_MONTH, max(months.high, 0) * LONGEST_MONTH
    return computed(ir, BIGINT, gained, ir.condition(either(days.null, months.null)), low, high)


def _first_day(ir: Builder, month: Term) -> Term:
    """The date on which the month of this `month_number` starts."""
    count = ir.let(U32, month.to(I32) + (_CYCLES_BEFORE * _YEARS_A_CYCLE * 12 - 2), "months")
    year = ir.let(U32, count / 12, "year")
    days = year * 365 + year / 4 - year / 100 + year / _YEARS_A_CYCLE + (count % 12 * 153 + 2) / 5
    return ir.let(I32, days.to(I32) - (_MARCH_0_TO_1970 + _CYCLES_BEFORE * _DAYS_A_CYCLE), "days")
