"""Arithmetic on integers and decimals, with DuckDB's overflow rules."""

from __future__ import annotations

from massively_duck.codegen.error_bounds import check_step
from massively_duck.codegen.exact import affine, bitwise_range, combine, computed, divided, within
from massively_duck.codegen.intrinsics import sign
from massively_duck.codegen.ir import (
    FALSE,
    I32,
    I64,
    U32,
    U64,
    Check,
    Effect,
    binary,
    both,
    either,
    eq,
    literal,
    negated,
    select,
    zero,
)
from massively_duck.codegen.pipeline import Row
from massively_duck.codegen.scalar.constants import known_number
from massively_duck.codegen.values import Integer, Value, as_integer, signed_kind
from massively_duck.plan.expressions import Call
from massively_duck.plan.types import SqlType


def _operands(row: Row, call: Call) -> list[Integer] | None:
    if call.type.is_exact_number and all(arg.type.is_exact_number for arg in call.args):
        return [as_integer(value) for value in row.evaluate_all(call.args)]
    return None


def _add_or_multiply(row: Row, call: Call) -> Value | None:
    operands = _operands(row, call)
    if operands is None:
        return None
    if len(operands) == 1:
        operands.insert(0, Integer(call.type, zero(I32), FALSE, 0, 0))
    x, y = operands
    scales = {x.type.scale + y.type.scale} if call.name == "*" else {x.type.scale, y.type.scale}
    if scales != {call.type.scale}:
        return None
    return within(row.ir, combine(row.ir, call.name, x, y, call.type), call.type.limits)


def _divide(row: Row, call: Call) -> Value | None:
    ir, operands = row.ir, _operands(row, call)
    if operands is None or any(value.type.scale != call.type.scale for value in operands):
        return None
    x, y = operands
    null = either(x.null, y.null)
    by_zero = ir.condition(eq(y.term, 0)) if y.low <= 0 <= y.high else FALSE
    if row.context.evaluator.settings.error_on_division_by_zero:
        ir.fail_if(both(by_zero, negated(null)), Check.DIVISION_BY_ZERO)
    else:
        null = either(null, by_zero)
    wraps = FALSE
    if x.low == call.type.limits[0] < 0 and y.low < 0:
        wraps = ir.condition(both(eq(x.term, ir.scalar("limit", x.kind, x.low)), eq(y.term, -1)))
        if call.name == "//":
            ir.fail_if(both(wraps, negated(null)), Check.OVERFLOW)
    size, divisor_size = max(-x.low, x.high), max(-y.low, y.high, 1)
    if call.name == "%":
        low, high = max(min(x.low, 0), 1 - divisor_size), min(max(x.high, 0), divisor_size - 1)
    elif y.low >= 0:
        least = max(y.low, 1)
        low, high = min(-(-x.low // least), 0), max(x.high // least, 0)
    else:
        low, high = max(-size, call.type.limits[0]), min(size, call.type.limits[1])
    wide = signed_kind(-max(size, divisor_size), max(size, divisor_size))
    # The host traps on a bad divisor, also in a row that nobody wants.
    divisor = select(either(eq(y.term, 0), y.null, x.null, wraps), 1, y.term.to(wide))
    result = select(either(by_zero, wraps), 0, binary("%" if call.name == "%" else "/", x.term.to(wide), divisor))
    ir.treat_as(Effect.GUARDED)
    return computed(ir, call.type, result, ir.condition(null), low, high)


def _absolute(row: Row, call: Call) -> Value | None:
    operands = _operands(row, call)
    if operands is None:
        return None
    x = within(row.ir, operands[0], (-call.type.limits[1], call.type.limits[1]))
    high = max(-x.low, x.high)
    wide = x.term.to(signed_kind(-high, high))
    return computed(row.ir, call.type, select(wide < 0, -wide, wide), x.null, 0, high)


def _sign(row: Row, call: Call) -> Value:
    x = row.evaluate(call.args[0])
    check_step(row.ir, x, lambda end: sign(end < 0, end > 0))
    return computed(row.ir, call.type, sign(x.term < 0, x.term > 0), x.null, -1, 1)


def _round(row: Row, call: Call) -> Value | None:
    source = call.args[0].type
    if not source.is_exact_number:
        return None
    digits = known_number(row, call.args[1]) if len(call.args) > 1 else 0
    if digits is None or not -18 <= digits <= 38:
        return None
    kept = min(digits, source.scale)
    if max(kept, 0) != call.type.scale or source.scale - kept > 37:
        return None
    whole = divided(row.ir, as_integer(row.evaluate(call.args[0])), 10 ** (source.scale - kept), call.name, call.type)
    return within(row.ir, affine(row.ir, whole, call.type, 10 ** max(-kept, 0)), call.type.limits)


def _bitwise(row: Row, call: Call) -> Value | None:
    operands = _operands(row, call)
    if operands is None:
        return None
    x, y = operands
    low, high = bitwise_range(min(x.low, y.low), max(x.high, y.high))
    if call.name == "&" and y.low >= 0:
        low, high = 0, y.high
    bits = binary("^" if call.name == "xor" else call.name, x.term, y.term)
    return computed(row.ir, call.type, bits, row.ir.condition(either(x.null, y.null)), low, high)


def _narrow_operands(row: Row, call: Call) -> list[Integer] | None:
    """Integers of up to 64 bits."""
    is_narrow = all(arg.type.is_integer and _bits(arg.type) <= 64 for arg in call.args)
    return _operands(row, call) if is_narrow else None


def _bits(integer: SqlType) -> int:
    return (integer.limits[1] - integer.limits[0]).bit_length()


def _shift_right(row: Row, call: Call) -> Value | None:
    """A count that is negative, or as large as the type, gives 0."""
    if (operands := _narrow_operands(row, call)) is None:
        return None
    (x, y), bits = operands, _bits(call.type)
    shifted = x.term.to(I64 if x.low < 0 else U64) >> (y.term.to(U32) & 63)
    counts = (min(max(count, 0), bits - 1) for count in (y.low, y.high))
    ends = [end >> count for count in counts for end in (x.low, x.high)]
    if y.low < 0 or y.high >= bits:
        shifted, ends = select(either(y.term < 0, y.term >= bits), 0, shifted), [*ends, 0]
    return computed(row.ir, call.type, shifted, row.ir.condition(either(x.null, y.null)), min(ends), max(ends))


def _shift_left(row: Row, call: Call) -> Value | None:
    """DuckDB raises an error if either number is negative, or a bit is lost."""
    if (operands := _narrow_operands(row, call)) is None:
        return None
    (x, y), ir, limit = operands, row.ir, call.type.limits[1]
    word, count, null = x.term.to(U64), y.term.to(U32) & 63, ir.condition(either(x.null, y.null))
    high = max(x.high, 0) << min(max(y.high, 0), 64)
    if min(x.low, y.low) < 0 or high > limit:
        is_lost = either(word > ir.scalar("limit", U64, limit) >> count, both(y.term > 63, word > 0))
        ir.fail_if(both(either(x.term < 0, y.term < 0, is_lost), negated(null)), Check.OVERFLOW)
    return computed(ir, call.type, word << count, null, 0, min(high, limit))


def _bit_count(row: Row, call: Call) -> Value | None:
    """Adds up neighbouring fields of 1, 2 and 4 bits, and then all bytes by one product."""
    if (operands := _narrow_operands(row, call)) is None:
        return None
    (x,), bits, ones = operands, _bits(call.args[0].type), 2**64 - 1
    word = row.ir.let(U64, x.term.to(U64) & literal(2**bits - 1, U64))
    for width in (1, 2, 4):
        mask = literal(ones // (2**width + 1), U64)
        word = row.ir.let(U64, (word & mask) + (word >> width & mask))
    return computed(row.ir, call.type, word * literal(ones // 255, U64) >> 56, x.null, 0, bits)


FUNCTIONS = {
    **dict.fromkeys(("+", "-", "*"), _add_or_multiply),
    **dict.fromkeys(("//", "%"), _divide),
    **dict.fromkeys(("round", "floor", "ceil", "trunc"), _round),
    **dict.fromkeys(("&", "|", "xor"), _bitwise),
    ">>": _shift_right,
    "<<": _shift_left,
    "bit_count": _bit_count,
    "abs": _absolute,
    "sign": _sign,
}
