"""Several keys as one: packed into a number where their ranges allow, and hashed where they do not."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from massively_duck.codegen.builder import Builder
from massively_duck.codegen.coding import Coding, comparable, encode
from massively_duck.codegen.dictionaries import as_text
from massively_duck.codegen.intrinsics import float_code, intrinsic
from massively_duck.codegen.ir import FALSE, I64, I128, U32, U64, Term, both, negated, select, zero
from massively_duck.codegen.pipeline import Row
from massively_duck.codegen.relations import not_distinct
from massively_duck.codegen.values import Integer, Real, Value, unsigned_kind
from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.expressions import Expr
from massively_duck.plan.immutable import immutable

# A hash table holds a packed key plus one, and a sort keeps all ones for "no row".
MAX_PACKED = 2**64 - 1
# Every eight bytes take a sort of their own.
MAX_SORTED_BYTES = 256

# A digit and its radix, which is at most 2^64.
Digit = tuple[Term, int]


def positional(ir: Builder, digits: Sequence[Digit]) -> Term:
    """One number from its digits, most significant first."""
    if not digits:
        return zero(U32)
    kind, number = unsigned_kind(math.prod(radix for _, radix in digits)), digits[0][0]
    for digit, radix in digits[1:]:
        number = ir.let(kind, number.to(kind) * ir.scalar("radix", kind, radix, of=digit) + digit, "key")
    return number


@immutable
class Packing:
    """Keys as the digits of one number. A NULL is the digit after the greatest code."""

    codings: tuple[Coding, ...]
    radixes: tuple[int, ...]

    @property
    def count(self) -> int:
        return math.prod(self.radixes)

    def unpack(self, ir: Builder, position: int, packed: Term) -> Value:
        coding, kind, code = self.codings[position], unsigned_kind(self.count), packed
        if position < len(self.radixes) - 1:
            code /= ir.scalar("weight", kind, math.prod(self.radixes[position + 1 :]))
        if position:
            code %= ir.scalar("radix", kind, self.radixes[position])
        if code is not packed:
            code = ir.let(unsigned_kind(self.radixes[position]), code, "code")
        if self.radixes[position] == coding.span + 1:
            return coding.decode(ir, code, FALSE)
        return coding.decode(ir, code, ir.condition(code > ir.scalar("span", kind, coding.span)))


def pack_keys(ir: Builder, values: Sequence[Value]) -> tuple[Term, Packing] | None:
    encoded = [found for value in values if (found := encode(ir, value, as_key=True))]
    radixes = tuple(coding.span + 1 + coding.like.nullable for _, coding in encoded)
    if len(encoded) < len(values) or math.prod(radixes) > MAX_PACKED:
        return None
    digits = []
    for (code, coding), radix in zip(encoded, radixes, strict=True):
        if coding.like.nullable:
            kind = unsigned_kind(radix)
            code = ir.let(kind, select(coding.like.null, ir.scalar("null", kind, radix - 1, of=code), code), "code")
        digits.append((code, radix))
    return positional(ir, digits), Packing(tuple(coding for _, coding in encoded), radixes)


def hash_keys(row: Row, values: Sequence[Value], *, across_tables: bool = False) -> Term:
    """Equal keys hash alike. Across tables that holds even where their dictionaries differ."""
    ir, hashed = row.ir, zero(U64)
    for value in values:
        value = comparable(ir, value)
        if isinstance(value, Real):
            bits = float_code(value.term + 0).to(U64)
        elif not isinstance(value, Integer) or (across_tables and value.dictionary is not None):
            bits = intrinsic("text_hash", as_text(row, value).term)
        elif value.kind is I128:
            # Nothing is added for a value that fits in 64 bits, which another table may hold in fewer.
            wide = value.term.to(I128)
            bits = wide.to(U64) + intrinsic("mix", (wide >> 64) - (wide.to(I64) >> 63))
        else:
            bits = value.term.to(U64)
        hashed = ir.let(U64, intrinsic("mix", hashed * 0x9E3779B97F4A7C15 + select(value.null, 0x5555, bits)), "hash")
    return hashed


def same_keys(row: Row, exprs: Sequence[Expr]) -> Callable[[Term], Term]:
    """A function that writes whether the row with a given number has this row's keys."""
    own = row.evaluate_all(exprs)

    def compare(number: Term) -> Term:
        others = row.at(row.ir.let(U32, number, "row")).evaluate_all(exprs)
        return both(*(not_distinct(row, x, y) for x, y in zip(own, others, strict=True)))

    return compare


def order_digits(ir: Builder, value: Value, descending: bool = False, nulls_first: bool = False) -> list[Digit] | None:
    """Digits that are least for the first value in the order; None for text, which has no fixed number of them."""
    encoded = encode(ir, comparable(ir, value), as_key=True)
    if encoded is None:
        return None
    code, span = encoded[0], encoded[1].span
    kind = unsigned_kind(span)
    if descending:
        code = ir.scalar("span", kind, span, of=code) - code
    code = ir.let(kind, select(value.null, 0, code), "digit")
    digits = [(code, span + 1)] if span < 2**64 else [((code >> 64).to(U64), (span >> 64) + 1), (code.to(U64), 2**64)]
    return null_digit(value, nulls_first) + digits


def sort_digits(row: Row, expr: Expr, descending: bool = False, nulls_first: bool = False) -> list[Digit]:
    """As `order_digits`, but text has a digit for each eight bytes of the longest string, and one for its length."""
    ir, value = row.ir, row.evaluate(expr)
    if (found := order_digits(ir, value, descending, nulls_first)) is not None:
        return found
    longest, counter = row.context.longest_text(expr)
    if longest > MAX_SORTED_BYTES:
        raise NotAccelerated(
            "unsupported_order",
            f"Kernels sort strings of up to {MAX_SORTED_BYTES} bytes, and {' or '.join(row.context.column_names(expr))}"
            " has longer ones. Order by a prefix, as in left(x, 60).",
        )
    ir.do(intrinsic("measure_text", ir.array("longest", U32, counter, 1), value.term))
    # UTF-8 has no byte of all ones.
    digits = [(intrinsic("text_rank_at", value.term, start), MAX_PACKED) for start in range(0, longest, 8)]
    size = intrinsic("text_size", value.term)
    digits.append((select(size < longest, size, longest), longest + 1))
    return null_digit(value, nulls_first) + [
        (ir.let(digit.type, radix - 1 - digit if descending else digit, "digit"), radix) for digit, radix in digits
    ]


def null_digit(value: Value, nulls_first: bool) -> list[Digit]:
    return [((negated(value.null) if nulls_first else value.null).to(U32), 2)] if value.nullable else []
