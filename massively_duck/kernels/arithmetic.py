"""Exact arithmetic. Value ranges pick the narrowest type that cannot wrap, and drop the checks that cannot fire."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from massively_duck.kernels.code import FALSE, Check, Code, Weight, both, choice, either, negated
from massively_duck.kernels.coding import require_exact
from massively_duck.kernels.value_tables import constant_number
from massively_duck.kernels.values import INT128_LIMITS, Integer, Value, as_integer, from_code, signed_ctype
from massively_duck.plan.expressions import Call
from massively_duck.plan.types import SqlType

if TYPE_CHECKING:
    from massively_duck.kernels.pipeline import Row

# A result whose estimate in floating point is below this has not wrapped in 128 bits.
_SAFE_MAGNITUDE = "1.7e38"


def computed(code: Code, sql_type: SqlType, text: str, null: str, low: int, high: int) -> Integer:
    return Integer(sql_type, code.let(signed_ctype(low, high), text), null, low, high)


def within(code: Code, value: Integer, limits: tuple[int, int], check: Check | None = Check.OVERFLOW) -> Integer:
    """The value, checked against `limits`. With no `check`, one outside them becomes NULL."""
    if limits[0] <= value.low and value.high <= limits[1]:
        return value
    low, high = (min(max(bound, limits[0]), limits[1]) for bound in (value.low, value.high))
    ctype = signed_ctype(min(low, value.low), max(high, value.high))
    least, greatest = (code.scalar("limit", ctype, bound) for bound in (low, high))
    outside = code.condition(f"(({value.text} < {least}) | ({value.text} > {greatest}))")
    if check is not None:
        code.fail_if(both(outside, negated(value.null)), check)
    null = value.null if check is not None else code.condition(either(value.null, outside))
    # Even a failed row stays in range, since it may go on to index a table.
    return computed(code, value.type, choice(outside, least, value.text), null, low, high)


def combine(code: Code, operator: str, x: Integer, y: Integer, sql_type: SqlType) -> Integer:
    """`x + y`, `x - y` or `x * y`, exactly; not yet checked against the type's limits."""
    pairs = [(p, q) for p in (x.low, x.high) for q in (y.low, y.high)]
    ends = [p + q if operator == "+" else p - q if operator == "-" else p * q for p, q in pairs]
    low, high, null = min(ends), max(ends), code.condition(either(x.null, y.null))
    if low < INT128_LIMITS[0] or high > INT128_LIMITS[1]:
        estimate = f"to_double((i128){x.text}) {operator} to_double((i128){y.text})"
        code.fail_if(both(f"(fabs({estimate}) > {_SAFE_MAGNITUDE})", negated(null)), Check.OVERFLOW)
        low, high = INT128_LIMITS
    wide = signed_ctype(min(low, x.low, y.low), max(high, x.high, y.high))
    return computed(code, sql_type, f"({wide}){x.text} {operator} ({wide}){y.text}", null, low, high)


def number(code: Code, sql_type: SqlType, value: int) -> Integer:
    return Integer(sql_type, code.scalar("literal", signed_ctype(value, value), value), FALSE, value, value)


def affine(code: Code, value: Integer, sql_type: SqlType, multiply: int = 1, add: int = 0) -> Integer:
    """`value * multiply + add` for a positive `multiply`. The code stays as it is, so comparisons stay narrow."""
    if multiply == 1 and add == 0:
        return replace(value, type=sql_type)
    low, high = value.low * multiply + add, value.high * multiply + add
    if value.code is not None and INT128_LIMITS[0] <= low <= high <= INT128_LIMITS[1]:
        like = replace(value, type=sql_type, low=low, high=high, step=value.step * multiply)
        return from_code(code, like, value.code, value.null)
    if multiply != 1:
        value = combine(code, "*", value, number(code, sql_type, multiply), sql_type)
    return combine(code, "+", value, number(code, sql_type, add), sql_type) if add else value


def divided(code: Code, value: Integer, unit: int, rounding: str, sql_type: SqlType) -> Integer:
    """`value / unit`, rounded by `floor`, `ceil`, `trunc` or `round` (half away from zero)."""
    if unit == 1:
        return replace(value, type=sql_type)
    wide = signed_ctype(min(value.low, -value.high), max(value.high, -value.low, unit))
    # Units are powers of ten and lengths of time, never literals; as constants they become multiplications.
    x, by = f"({wide}){value.text}", f"({wide}){unit}ll" if unit < 2**63 else code.scalar("unit", wide, unit)
    text = {
        "floor": f"floor_divide({x}, {by})",
        "ceil": f"-floor_divide(-{x}, {by})",
        "trunc": f"{x} / {by}",
        "round": f"round_divide({x}, {by})",
    }[rounding]
    high = value.high // unit if rounding == "floor" else -(-value.high // unit)
    return computed(code, sql_type, text, value.null, value.low // unit, high)


def _operands(row: Row, call: Call) -> list[Integer] | None:
    if call.type.is_exact_number and all(arg.type.is_exact_number for arg in call.args):
        return [as_integer(value) for value in row.evaluate_all(call.args)]
    return None


def _add_or_multiply(row: Row, call: Call) -> Value | None:
    code, operands = row.code, _operands(row, call)
    if operands is None:
        return None
    if len(operands) == 1:
        operands.insert(0, Integer(call.type, "0", FALSE, 0, 0))
    x, y = operands
    scales = {x.type.scale + y.type.scale} if call.name == "*" else {x.type.scale, y.type.scale}
    if scales != {call.type.scale}:
        return None
    return within(code, combine(code, call.name, x, y, call.type), call.type.limits)


def _divide(row: Row, call: Call) -> Value | None:
    code, operands = row.code, _operands(row, call)
    if operands is None or any(value.type.scale != call.type.scale for value in operands):
        return None
    x, y = operands
    null = either(x.null, y.null)
    zero = code.condition(f"({y.text} == 0)") if y.low <= 0 <= y.high else FALSE
    if code.supplies.session.settings.error_on_division_by_zero:
        code.fail_if(both(zero, negated(null)), Check.DIVISION_BY_ZERO)
    else:
        null = either(null, zero)
    wraps = FALSE
    if x.low == call.type.limits[0] < 0 and y.low < 0:
        wraps = code.condition(f"(({x.text} == {code.scalar('limit', x.ctype, x.low)}) & ({y.text} == -1))")
        if call.name == "//":
            code.fail_if(both(wraps, negated(null)), Check.OVERFLOW)
    size, divisor_size = max(-x.low, x.high), max(-y.low, y.high, 1)
    if call.name == "%":
        low, high = max(min(x.low, 0), 1 - divisor_size), min(max(x.high, 0), divisor_size - 1)
    elif y.low >= 0:
        least = max(y.low, 1)
        low, high = min(-(-x.low // least), 0), max(x.high // least, 0)
    else:
        low, high = max(-size, call.type.limits[0]), min(size, call.type.limits[1])
    wide = signed_ctype(-max(size, divisor_size), max(size, divisor_size))
    # The host traps on a bad divisor, also in a row that nobody wants.
    divisor = choice(either(f"({y.text} == 0)", y.null, x.null, wraps), "1", f"({wide}){y.text}")
    text = f"({wide}){x.text} {'%' if call.name == '%' else '/'} {divisor}"
    if zero != FALSE or wraps != FALSE:
        text = choice(either(zero, wraps), "0", text)
    code.weigh(Weight.GUARDED)
    return computed(code, call.type, text, code.condition(null), low, high)


def _absolute(row: Row, call: Call) -> Value | None:
    operands = _operands(row, call)
    if operands is None:
        return None
    (x,) = operands
    x = within(row.code, x, (-call.type.limits[1], call.type.limits[1]))
    high = max(-x.low, x.high)
    wide = f"({signed_ctype(-high, high)}){x.text}"
    return computed(row.code, call.type, f"{wide} < 0 ? -{wide} : {wide}", x.null, 0, high)


def _sign(row: Row, call: Call) -> Value:
    x = require_exact(row.evaluate(call.args[0]))
    return computed(row.code, call.type, f"({x.text} > 0) - ({x.text} < 0)", x.null, -1, 1)


def _round(row: Row, call: Call) -> Value | None:
    digits = constant_number(call.args[1]) if len(call.args) > 1 else 0
    source = call.args[0].type
    if not source.is_exact_number or digits is None or not -18 <= digits <= 38:
        return None
    kept = min(digits, source.scale)
    if max(kept, 0) != call.type.scale or source.scale - kept > 37:
        return None
    rounding = "ceil" if call.name == "ceiling" else call.name
    whole = divided(row.code, as_integer(row.evaluate(call.args[0])), 10 ** (source.scale - kept), rounding, call.type)
    return within(row.code, affine(row.code, whole, call.type, 10 ** max(-kept, 0)), call.type.limits)


def bitwise_range(low: int, high: int) -> tuple[int, int]:
    """Bounds on the AND, OR or XOR of any numbers from `low` to `high`."""
    bits = max((bound if bound >= 0 else ~bound).bit_length() for bound in (low, high))
    return -(1 << bits) if low < 0 else 0, (1 << bits) - 1


def _bitwise(row: Row, call: Call) -> Value | None:
    operands = _operands(row, call)
    if operands is None:
        return None
    x, y = operands
    low, high = bitwise_range(min(x.low, y.low), max(x.high, y.high))
    if call.name == "&" and y.low >= 0:
        low, high = 0, y.high
    text = f"{x.text} {'^' if call.name == 'xor' else call.name} {y.text}"
    return computed(row.code, call.type, text, row.code.condition(either(x.null, y.null)), low, high)


FUNCTIONS = {
    **dict.fromkeys(("+", "-", "*"), _add_or_multiply),
    **dict.fromkeys(("//", "%"), _divide),
    **dict.fromkeys(("round", "floor", "ceil", "ceiling", "trunc"), _round),
    **dict.fromkeys(("&", "|", "xor"), _bitwise),
    "abs": _absolute,
    "@": _absolute,
    "sign": _sign,
}
