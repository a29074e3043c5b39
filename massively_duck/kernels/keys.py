"""Several keys as one: packed into a number where their ranges allow, and hashed where they do not."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from massively_duck.kernels.code import FALSE, Code, both, choice
from massively_duck.kernels.coding import Coding, comparable, encode
from massively_duck.kernels.comparisons import not_distinct
from massively_duck.kernels.dictionaries import as_text
from massively_duck.kernels.pipeline import Row
from massively_duck.kernels.values import Integer, Real, Value, unsigned_ctype
from massively_duck.plan.expressions import Expr

# A hash table holds a packed key plus one, and a sort keeps all ones for "no row".
MAX_PACKED = 2**64 - 1


def positional(code: Code, digits: Sequence[tuple[str, int]]) -> str:
    """One number from digits and their radixes, most significant first."""
    if not digits:
        return "0"
    ctype, text = unsigned_ctype(math.prod(radix for _, radix in digits)), digits[0][0]
    for digit, radix in digits[1:]:
        text = code.let(ctype, f"({ctype}){text} * {code.scalar('radix', ctype, radix, of=digit)} + {digit}", "key")
    return text


@dataclass(frozen=True, slots=True)
class Packing:
    """Keys as the digits of one number. A NULL is the digit after the greatest code."""

    codings: tuple[Coding, ...]
    radixes: tuple[int, ...]

    @property
    def count(self) -> int:
        return math.prod(self.radixes)

    def unpack(self, code: Code, position: int, packed: str) -> Value:
        coding, ctype, text = self.codings[position], unsigned_ctype(self.count), packed
        if position < len(self.radixes) - 1:
            text = f"{text} / {code.scalar('weight', ctype, math.prod(self.radixes[position + 1 :]))}"
        if position:
            text = f"{text} % {code.scalar('radix', ctype, self.radixes[position])}"
        if text != packed:
            text = code.let(unsigned_ctype(self.radixes[position]), text, "code")
        if self.radixes[position] == coding.span + 1:
            return coding.decode(code, text, FALSE)
        null = code.condition(f"({text} > {code.scalar('span', ctype, coding.span)})")
        return coding.decode(code, text, null)


def pack_keys(code: Code, values: Sequence[Value]) -> tuple[str, Packing] | None:
    encoded = [found for value in values if (found := encode(code, value, as_key=True))]
    radixes = tuple(coding.span + 1 + coding.like.nullable for _, coding in encoded)
    if len(encoded) < len(values) or math.prod(radixes) > MAX_PACKED:
        return None
    digits = []
    for (text, coding), radix in zip(encoded, radixes, strict=True):
        if coding.like.nullable:
            ctype = unsigned_ctype(radix)
            text = code.let(
                ctype, choice(coding.like.null, code.scalar("null", ctype, radix - 1, of=text), text), "code"
            )
        digits.append((text, radix))
    return positional(code, digits), Packing(tuple(coding for _, coding in encoded), radixes)


def hash_keys(row: Row, values: Sequence[Value], *, across_tables: bool = False) -> str:
    """Equal keys hash alike. Across tables that holds even where their dictionaries differ."""
    code, text = row.code, "0"
    code.include("hash")
    for value in values:
        value = comparable(code, value)
        if isinstance(value, Real):
            bits = f"(u64)float_code({value.text} + 0)"
        elif not isinstance(value, Integer) or (across_tables and value.dictionary is not None):
            bits = f"text_hash({as_text(row, value).text})"
        elif value.ctype == "i128":
            # Nothing is added for a value that fits in 64 bits, which another table may hold in fewer.
            bits = f"(u64){value.text} + mix(({value.text} >> 64) - ((i64){value.text} >> 63))"
        else:
            bits = f"(u64){value.text}"
        text = code.let("u64", f"mix({text} * 0x9E3779B97F4A7C15ull + {choice(value.null, '0x5555', bits)})", "hash")
    return text


def same_keys(row: Row, exprs: Sequence[Expr], number_of: str = "{}") -> str:
    """A lambda that tells whether another row has this row's keys."""
    own = row.evaluate_all(exprs)

    def compare(other: str) -> str:
        others = row.at(row.code.let("u32", number_of.format(other), "row")).evaluate_all(exprs)
        return both(*(not_distinct(row, x, y) for x, y in zip(own, others, strict=True)))

    return row.code.function("same", "other", "bool", compare)
