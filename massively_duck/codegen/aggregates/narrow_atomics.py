"""Maxima of 64 bits and sums of floats, from states that a device with only 32-bit atomics can merge.

The pass is launched twice. The first launch is a *survey*, which finds the greatest upper half or exponent of each
group. The second reads that, and does everything else.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal, Protocol

from massively_duck.codegen.intrinsics import intrinsic
from massively_duck.codegen.ir import F64, I64, I128, U32, U64, Term, both, either, eq, literal, ne, select
from massively_duck.codegen.pipeline import Row

GroupTerm = Callable[[Row], Term]

_FRACTION_BITS, _NOT_FINITE, _SIGN = 52, 0x7FF, 2**63
_INFINITY, _NAN = 0x7FF0000000000000, 0x7FF8000000000000
# A group's greatest term has its leading bit at this place of a 64-bit integer with a sign.
_LEADING_BIT = 62


class Surveying(Protocol):
    def surveyed(self, live: Term, term: Term) -> GroupTerm:
        """The greatest of these 32-bit numbers, which is known when the second launch starts."""

    def after_survey(self, merge: Literal["ADD", "MAX"], live: Term, term: GroupTerm) -> GroupTerm:
        """A state whose term may read what was surveyed of the row's group."""


def greatest(states: Surveying, live: Term, word: Term) -> GroupTerm:
    upper = (word >> 32).to(U32)
    high = states.surveyed(live, upper)
    low = states.after_survey("MAX", live, lambda group: select(eq(high(group), upper), word.to(U32), 0))
    return lambda group: group.ir.let(U64, high(group) << 32 | low(group), "word")


def float_sum(states: Surveying, live: Term, word: Term) -> GroupTerm:
    """The terms are rounded to 63 bits of the group's greatest, ten more than a double has, and added exactly.

    In a group that has terms which are not finite, the two limbs instead count those that may be above and below zero.
    """
    exponent = (word >> _FRACTION_BITS).to(U32) & _NOT_FINITE
    scale = intrinsic("greater", exponent, 1)
    top = states.surveyed(live, scale)

    def limb(is_upper: bool) -> GroupTerm:
        def term(group: Row) -> Term:
            ir = group.ir
            gap = ir.let(U32, top(group).to(U32) - scale, "gap")
            bits = (word & 2**_FRACTION_BITS - 1) | ne(exponent, 0).to(U64) << _FRACTION_BITS
            size = select(gap < 64, ((bits << _LEADING_BIT + 1 - _FRACTION_BITS >> (gap & 63)) + 1) >> 1, 0).to(I64)
            fixed = ir.let(I64, select(word >= _SIGN, -size, size), "fixed")
            counted = both(eq(exponent, _NOT_FINITE), ne(word, _INFINITY + _SIGN * is_upper))
            part = (fixed >> 32).to(U64) if is_upper else fixed.to(U32).to(U64)
            return select(eq(top(group), _NOT_FINITE), counted.to(U64), part)

        return states.after_survey("ADD", live, term)

    upper, lower = limb(True), limb(False)

    def read(group: Row) -> Term:
        total = intrinsic("wide_to_double", (upper(group).to(I64).to(I128) << 32) + lower(group))
        finite = total * literal(2.0**-_LEADING_BIT, F64) * intrinsic("word_float", top(group) << _FRACTION_BITS)
        is_signed = either(eq(upper(group), 0), eq(lower(group), 0))
        special = select(is_signed, eq(upper(group), 0).to(U64) << 63 | _INFINITY, _NAN)
        return group.ir.let(U64, select(eq(top(group), _NOT_FINITE), special, intrinsic("float_word", finite)), "word")

    return read
