"""Casts between numbers, with DuckDB's rounding and range checks."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from massively_duck.kernels.arithmetic import affine, computed, divided, within
from massively_duck.kernels.code import Check, Code, both, choice, either, negated
from massively_duck.kernels.coding import exact_to_float, require_exact
from massively_duck.kernels.values import INT128_LIMITS, Integer, Real, Value, as_integer, boolean
from massively_duck.plan.expressions import Call
from massively_duck.plan.types import SqlType

if TYPE_CHECKING:
    from massively_duck.kernels.pipeline import Row


def _is_number(sql_type: SqlType) -> bool:
    return sql_type.is_exact_number or sql_type.is_float or sql_type.name == "BOOLEAN"


def _cast(row: Row, call: Call) -> Value | None:
    code, source, target = row.code, call.args[0].type, call.type
    if source == target:
        return row.evaluate(call.args[0])
    if not (_is_number(source) and _is_number(target)):
        return None
    value, check = row.evaluate(call.args[0]), Check.FAILED_CAST if call.name == "cast" else None
    if target.name == "BOOLEAN":
        return boolean(code, f"({require_exact(value).text} != 0)", value.null)
    if isinstance(value, Real):
        convert = _float_to_float if target.is_float else _float_to_exact
        return convert(code, value, target, check)
    if target.is_float:
        return exact_to_float(code, as_integer(value), target)
    return _rescale(code, as_integer(value), target, check)


def _rescale(code: Code, value: Integer, target: SqlType, check: Check | None) -> Value:
    shift = target.scale - value.type.scale
    if shift < 0:
        return within(code, divided(code, value, 10**-shift, "round", target), target.limits, check)
    low, high = target.limits
    fitting = within(code, value, (max(-(-low // 10**shift), INT128_LIMITS[0]), high // 10**shift), check)
    return affine(code, fitting, target, 10**shift)


def _refused(code: Code, value: Value, bad: str, check: Check | None) -> str:
    """The result's NULL condition, given the rows that cannot be cast."""
    if check is None:
        return code.condition(either(value.null, bad))
    code.fail_if(both(bad, negated(value.null)), check)
    return value.null


def _float_to_float(code: Code, value: Real, target: SqlType, check: Check | None) -> Value:
    result = replace(value, type=target, exact=None)
    text = code.let(result.ctype, value.text)
    if target.name == "DOUBLE":
        return replace(result, text=text)
    require_exact(value)
    return replace(
        result, text=text, null=_refused(code, value, f"(is_finite({value.text}) & !is_finite({text}))", check)
    )


def _float_to_exact(code: Code, value: Real, target: SqlType, check: Check | None) -> Value:
    low, high = target.limits
    text = f"(f64){require_exact(value).text}"
    if target.name == "DECIMAL":
        whole = code.let("f64", f"round({text} * {code.scalar('unit', 'f64', float(10**target.scale))})")
        fits = f"(fabs({whole}) < {code.scalar('limit', 'f64', float(high + 1))})"
    else:
        whole = code.let("f64", f"rint({text})")
        least, beyond = code.scalar("limit", "f64", float(low)), code.scalar("limit", "f64", float(high + 1))
        fits = f"(({whole} >= {least}) & ({whole} < {beyond}))"
    fits = code.condition(fits)
    converted = f"{'whole_part' if high >= 2**63 else '(i64)'}({choice(fits, whole, '0')})"
    return computed(code, target, converted, _refused(code, value, negated(fits), check), low, high)


FUNCTIONS = {"cast": _cast, "try_cast": _cast}
