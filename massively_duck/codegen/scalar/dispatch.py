"""Writes a call: by a function made for kernels where there is one, and otherwise by a value table."""

from __future__ import annotations

from collections.abc import Callable

from massively_duck.codegen.pipeline import Row
from massively_duck.codegen.scalar import (
    arithmetic,
    building,
    casts,
    comparisons,
    conditionals,
    differences,
    floats,
    intervals,
    letter_case,
    membership,
    strings,
    temporal,
    time_zones,
)
from massively_duck.codegen.scalar.constants import constant
from massively_duck.codegen.scalar.infinities import around_infinities
from massively_duck.codegen.scalar.periods import GRAINS, in_local_time, look_up_by_month, look_up_by_period
from massively_duck.codegen.scalar.refusals import refusal
from massively_duck.codegen.scalar.value_tables import look_up
from massively_duck.codegen.values import Value
from massively_duck.plan.expressions import Call, Expr, Ref

# Gives None for arguments that it does not take.
Function = Callable[[Row, Call], Value | None]

# Where several have a function of one name, they are asked in this order.
_MODULES = (
    *(letter_case, comparisons, membership, conditionals, casts, arithmetic, floats),
    *(temporal, intervals, time_zones, differences, strings, building),
)
_FUNCTIONS: dict[str, list[Function]] = {}
for _module in _MODULES:
    for _name, _function in _module.FUNCTIONS.items():
        _FUNCTIONS.setdefault(_name, []).append(_function)


def is_native(name: str) -> bool:
    return name in _FUNCTIONS or name in GRAINS


def compute(row: Row, expr: Expr) -> Value:
    if not isinstance(expr, Call):
        assert not isinstance(expr, Ref)
        return constant(row, expr)
    value = None
    if expr.type.can_be_resident:
        value = _at_any_range(row, expr) or look_up(row, expr) or look_up_by_period(row, expr)
        value = value or around_infinities(row, expr, _at_any_range)
    if value is None:
        raise refusal(expr, row.context.column_names(expr))
    return value


def _at_any_range(row: Row, call: Call) -> Value | None:
    for function in (*_FUNCTIONS.get(call.name, ()), look_up_by_month, in_local_time):
        if (value := function(row, call)) is not None:
            return value
    return None
