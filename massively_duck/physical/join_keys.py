"""A join's keys as one number that both sides compute alike."""

from __future__ import annotations

import math
from collections.abc import Sequence

from massively_duck.codegen.coding import comparable
from massively_duck.codegen.dictionaries import translate
from massively_duck.codegen.intrinsics import NONE
from massively_duck.codegen.ir import TRUE, Term, both, either, ne, negated, select
from massively_duck.codegen.keys import MAX_PACKED, hash_keys, positional
from massively_duck.codegen.pipeline import Row
from massively_duck.codegen.values import Integer, Value, as_integer, signed_kind, unsigned_kind, wrapping
from massively_duck.plan.expressions import Expr
from massively_duck.plan.immutable import immutable


@immutable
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

    def compute(self, row: Row, exprs: Sequence[Expr]) -> tuple[Term, Term]:
        """The number, and whether the row can have a match at all."""
        ir, values = row.ir, row.evaluate_all(exprs)
        if self.ranges is None:
            possible = (negated(value.null) for value, equal in zip(values, self.nulls_equal, strict=True) if not equal)
            return hash_keys(row, values, across_tables=True) >> 1, ir.condition(both(*possible))
        digits, conditions = [], []
        for value, like, nulls_equal in zip(values, self.ranges, self.nulls_equal, strict=True):
            digit, inside = _offset(row, as_integer(comparable(ir, value)), like)
            inside, radix = both(negated(value.null), inside), _radix(like, nulls_equal)
            if nulls_equal and like.nullable:
                digit = select(value.null, ir.scalar("null", unsigned_kind(radix), radix - 1), digit)
                inside = either(value.null, inside)
            digits.append((ir.let(unsigned_kind(radix), digit, "key"), radix))
            conditions.append(inside)
        return positional(ir, digits), ir.condition(both(*conditions))


def _radix(like: Integer, nulls_equal: bool) -> int:
    return like.high - like.low + 1 + (nulls_equal and like.nullable)


def _offset(row: Row, value: Integer, like: Integer) -> tuple[Term, Term]:
    """The value's distance from the start of the build side's range, and whether it lies in that range."""
    ir = row.ir
    if like.dictionary is not None:
        position = translate(row, value, like.dictionary)
        return position, TRUE if value.dictionary is like.dictionary else ne(position, NONE)
    kind = signed_kind(min(value.low, like.low), max(value.high, like.high))
    low = wrapping(ir, "low", kind, like.low, value.term)
    offset = ir.let(low.type, value.term.to(low.type) - low, "offset")
    if like.low <= value.low and value.high <= like.high:
        return offset, TRUE
    return offset, offset <= wrapping(ir, "span", kind, like.high - like.low, offset)
