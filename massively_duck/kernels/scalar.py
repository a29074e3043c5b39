"""Scalar expressions: by a function written for kernels where there is one, and otherwise by a value table."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from massively_duck.kernels import arithmetic, casts, comparisons, conditionals, floats, strings, temporal
from massively_duck.kernels.code import FALSE, TRUE, Code
from massively_duck.kernels.infinities import around_infinities
from massively_duck.kernels.value_tables import look_up
from massively_duck.kernels.values import Integer, Real, Value, float_ctype, signed_ctype
from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.expressions import Call, Const
from massively_duck.plan.physical import text_array

if TYPE_CHECKING:
    from massively_duck.kernels.pipeline import Row

# Gives None for arguments that it does not take.
Function = Callable[["Row", Call], Value | None]

_FUNCTIONS: dict[str, list[Function]] = {}
for _module in (comparisons, conditionals, casts, arithmetic, floats, temporal, strings):
    for _name, _function in _module.FUNCTIONS.items():
        _FUNCTIONS.setdefault(_name, []).append(_function)


def is_native(name: str) -> bool:
    return name in _FUNCTIONS or name in temporal.GRAINS


def constant(code: Code, const: Const) -> Value:
    value, null = const.value, TRUE if const.value is None else FALSE
    if const.type.name == "VARCHAR":
        return Integer(const.type, "0", null, 0, 0, code="0", dictionary=text_array([str(value or "")]))
    if const.type.is_float:
        return Real(const.type, code.literal("literal", float_ctype(const.type), const, _as_float), null)
    if not const.type.can_be_resident:
        raise NotAccelerated("unsupported_type", f"Kernels hold no constant of type {const.type.sql}.")
    number = int(value or 0)
    return Integer(const.type, code.scalar("literal", signed_ctype(number, number), number), null, number, number)


def _as_float(value: float | None) -> float:
    return 0.0 if value is None else float(value)


def call(row: Row, expr: Call) -> Value:
    if expr.type.can_be_resident:
        for function in (*_FUNCTIONS.get(expr.name, ()), look_up, temporal.look_up_by_period, around_infinities):
            value = function(row, expr)
            if value is not None:
                return value
    raise refusal(expr)


def refusal(expr: Call) -> NotAccelerated:
    types = ", ".join(arg.type.name for arg in expr.args)
    what = f"The cast from {types} to {expr.type.name}" if "cast" in expr.name else f"The function {expr.name}({types})"
    return NotAccelerated("unsupported_function", f"{what} is accelerated only over one column with few values.")
