"""Constants and parameters as values, and as facts that shape a program."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from massively_duck.codegen.arguments import unchanged
from massively_duck.codegen.exact import number
from massively_duck.codegen.ir import FALSE, I32, TRUE, U32, zero
from massively_duck.codegen.pipeline import Row
from massively_duck.codegen.scalar.grids import of_constant
from massively_duck.codegen.values import Integer, Real, Value, float_kind, on_grid, signed_kind
from massively_duck.plan.arrays import text_array
from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.expressions import Const, Expr, Parameter
from massively_duck.plan.types import SqlType


def constant(row: Row, expr: Const | Parameter) -> Value:
    null = TRUE if isinstance(expr, Const) and expr.value is None else FALSE
    if expr.type.name == "VARCHAR":
        return Integer(expr.type, zero(I32), null, 0, 0, 1, zero(U32), text_array([known_text(row, expr) or ""]))
    if expr.type.is_float:
        value = Real(expr.type, row.ir.derived("literal", float_kind(expr.type), expr, _as_float), null)
        return on_grid(value, partial(of_constant, row.context, expr))
    if not expr.type.can_be_resident:
        raise NotAccelerated("unsupported_type", f"Kernels hold no constant of type {expr.type.sql}.")
    if isinstance(expr, Parameter):
        return ranged(row, expr, expr.type, unchanged)
    return number(row.ir, expr.type, int(expr.value or 0), null)


def _as_float(value: float | None) -> float:
    return 0.0 if value is None else float(value)


def ranged(row: Row, parameter: Parameter, sql_type: SqlType, convert: Callable[[Any], int]) -> Integer:
    """A function of a parameter, in a range that the plan assumes."""
    low, high = row.context.bounds(parameter, convert, sql_type.limits)
    return Integer(sql_type, row.ir.derived("literal", signed_kind(low, high), parameter, convert), FALSE, low, high)


def known(row: Row, expr: Expr) -> Any:
    """A constant's value, or None for anything else. The plan is then tied to a parameter's present value."""
    if isinstance(expr, Parameter):
        return row.context.assume(expr, unchanged)
    return expr.value if isinstance(expr, Const) else None


def known_text(row: Row, expr: Expr) -> str | None:
    return known(row, expr) if expr.type.name == "VARCHAR" else None


def known_number(row: Row, expr: Expr) -> int | None:
    value = known(row, expr)
    return value if isinstance(value, int) else None
