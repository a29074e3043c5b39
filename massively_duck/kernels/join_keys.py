"""A join's keys as one number that both sides compute alike."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from massively_duck.kernels.code import TRUE, both, choice, either, negated
from massively_duck.kernels.coding import comparable
from massively_duck.kernels.dictionaries import translate
from massively_duck.kernels.keys import MAX_PACKED, hash_keys, positional
from massively_duck.kernels.pipeline import Row
from massively_duck.kernels.values import Integer, Value, as_integer, signed_ctype, unsigned_ctype
from massively_duck.plan.expressions import Expr


@dataclass(frozen=True, slots=True)
class JoinKeys:
    """Packed in the build side's `ranges`. With none, the number is a hash, and a match must still compare the keys."""

    nulls_equal: tuple[bool, ...]
    ranges: tuple[Integer, ...] | None

    @staticmethod
    def over(build: Sequence[Value], nulls_equal: Sequence[bool], probe_has_text: bool) -> JoinKeys:
        ranges = tuple(value for value in build if isinstance(value, Integer) and value.type.name != "INTERVAL")
        packed = JoinKeys(tuple(nulls_equal), ranges)
        fits = len(ranges) == len(build) and not probe_has_text and packed.count <= MAX_PACKED
        return packed if fits else JoinKeys(tuple(nulls_equal), None)

    @property
    def count(self) -> int:
        if self.ranges is None:
            return MAX_PACKED
        return math.prod(map(_radix, self.ranges, self.nulls_equal))

    def compute(self, row: Row, exprs: Sequence[Expr]) -> tuple[str, str]:
        """The number, and whether the row can have a match at all."""
        code, values = row.code, row.evaluate_all(exprs)
        if self.ranges is None:
            possible = (negated(value.null) for value, equal in zip(values, self.nulls_equal, strict=True) if not equal)
            return f"({hash_keys(row, values, across_tables=True)} >> 1)", code.condition(both(*possible))
        digits, conditions = [], []
        for value, like, nulls_equal in zip(values, self.ranges, self.nulls_equal, strict=True):
            digit, inside = _offset(row, as_integer(comparable(code, value)), like)
            inside, radix = both(negated(value.null), inside), _radix(like, nulls_equal)
            if nulls_equal and like.nullable:
                digit = choice(value.null, code.scalar("null", unsigned_ctype(radix), radix - 1), digit)
                inside = either(value.null, inside)
            digits.append((code.let(unsigned_ctype(radix), digit, "key"), radix))
            conditions.append(inside)
        return positional(code, digits), code.condition(both(*conditions))


def _radix(like: Integer, nulls_equal: bool) -> int:
    return like.high - like.low + 1 + (nulls_equal and like.nullable)


def _offset(row: Row, value: Integer, like: Integer) -> tuple[str, str]:
    """The value's distance from the start of the build side's range, and whether it lies in that range."""
    code = row.code
    if like.dictionary is not None:
        position = translate(code, value, like.dictionary)
        return position, TRUE if value.dictionary is like.dictionary else f"({position} != NONE)"
    wrapping = "u" + signed_ctype(min(value.low, like.low), max(value.high, like.high))[1:]
    low = code.scalar("low", wrapping, like.low % (1 << int(wrapping[1:])), of=value.text)
    offset = code.let(wrapping, f"({wrapping}){value.text} - {low}", "offset")
    if like.low <= value.low and value.high <= like.high:
        return offset, TRUE
    return offset, f"({offset} <= {code.scalar('span', wrapping, like.high - like.low, of=offset)})"
