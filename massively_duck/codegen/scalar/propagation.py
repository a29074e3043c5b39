"""How far a float function's result may be from DuckDB's, given how far its arguments may be."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

from massively_duck.codegen.builder import Builder
from massively_duck.codegen.intrinsics import intrinsic
from massively_duck.codegen.ir import F32, F64, TRUE, U64, Term, both, either, eq, literal, negated, select, zero

# An error under this share of the distance to a function's nearest singularity moves it as its slope says, to within
# `_SLACK`. A greater one leaves the result unknown.
_SMALL, _SLACK = 2.0**-12, 1 + 2.0**-8
# NVIDIA lists errors of up to 2 units in the last place for these functions, and glibc 2 for its logarithms. Both
# lists come from tests and are no proofs, so this is twice their sum; glibc's `cbrt` is worse than the rest.
_LIBRARY_SHARE, _CBRT_SHARE = 8 * 2.0**-52, 16 * 2.0**-52
# Near underflow an error is not relative. Past the second number, exp is zero in any library.
_TINY, _UNDERFLOWS = 2.0**-1000, -750.0
_UNKNOWN = intrinsic("word_float", literal(0x7FF << 52, U64))


class Bounded(NamedTuple):
    value: Term
    error: Term

    @property
    def size(self) -> Term:
        return intrinsic("fabs", self.value)

    @property
    def is_exact(self) -> Term:
        return TRUE if self.error == zero(F64) else eq(self.error, 0)

    def is_far_from(self, distance: Term) -> Term:
        return either(self.is_exact, self.error < distance * _SMALL)

    def times(self, slope: Term) -> Term:
        return select(self.is_exact, zero(F64), self.error * slope)


def _if(condition: Term, error: Term) -> Term:
    return select(condition, error, _UNKNOWN)


def _relative(x: Bounded) -> Term:
    return select(x.is_exact, zero(F64), _if(x.is_far_from(x.size), x.error / x.size))


def _to_one(x: Bounded) -> Term:
    return intrinsic("fabs", x.size - 1)


def _arc(size: Term, x: Bounded) -> Term:
    return _if(x.is_far_from(_to_one(x)), x.error / intrinsic("sqrt", _to_one(x) * (x.size + 1)))


def _power(size: Term, x: Bounded, y: Bounded) -> Term:
    share = _relative(x) * y.size + y.times(intrinsic("fabs", intrinsic("log", x.value)))
    # A whole power of a number near zero is no farther from zero.
    reach = x.size + x.error
    shrinks = both(y.is_exact, y.value >= 1, eq(y.value, intrinsic("rint", y.value)), reach < 1)
    return select(share < _SMALL, size * share, _if(shrinks, reach * 2))


def _angle(size: Term, y: Bounded, x: Bounded) -> Term:
    share = (x.error + y.error) * 2 / (x.size + y.size)
    keeps_side = either(x.value > x.error, y.is_far_from(y.size))
    return _if(both(share < _SMALL, keeps_side), share)


def _remainder(size: Term, x: Bounded, y: Bounded) -> Term:
    return _if(both(y.is_exact, size > x.error, y.size - size > x.error), x.error)


# From the result's magnitude and the arguments. A function that is not here has a slope of at most 1 in each argument.
_MOVES: dict[str, Callable[..., Term]] = {
    "*": lambda size, x, y: x.times(y.size + y.error) + y.times(x.size),
    **dict.fromkeys(("/", "//"), lambda size, x, y: x.error / y.size + _relative(y) * size),
    "%": _remainder,
    "degrees": lambda size, x: x.error * 57.3,
    "radians": lambda size, x: x.error * 0.0175,
    "sqrt": lambda size, x: _relative(x) * size * 0.5,
    "cbrt": lambda size, x: _relative(x) * size * 0.34,
    "exp": lambda size, x: _if(x.error < _SMALL, x.error * size),
    "ln": lambda size, x: _relative(x),
    "log2": lambda size, x: _relative(x) * 1.45,
    **dict.fromkeys(("log", "log10"), lambda size, x: _relative(x) * 0.44),
    "tan": lambda size, x: _if(x.error * (size + 1) < _SMALL, x.error * (size * size + 1)),
    **dict.fromkeys(("asin", "acos"), _arc),
    "pow": _power,
    "atan2": _angle,
}


def library_error(name: str, result: Term, args: Sequence[Term]) -> Term:
    """How far two libraries' results for the same arguments may be apart."""
    error = intrinsic("fabs", result) * (_CBRT_SHARE if name == "cbrt" else _LIBRARY_SHARE)
    if name == "exp":
        error += select(args[0] < _UNDERFLOWS, zero(F64), _TINY)
    if name == "pow":
        is_special = either(eq(args[0], 0), *(negated(intrinsic("is_finite", arg)) for arg in args))
        error += select(is_special, zero(F64), _TINY)
    return select(intrinsic("is_finite", result), error, 0)


def propagated(ir: Builder, name: str, result: Term, args: Sequence[Bounded], own: Term) -> Term:
    """The result's error. `own` is what it would be if the arguments were exact."""
    are_exact = both(*(arg.is_exact for arg in args))
    if are_exact == TRUE:
        return ir.let(F64, own, "error")
    size = ir.let(F64, intrinsic("fabs", result), "size")
    moved = _MOVES[name](size, *args) if name in _MOVES else reduce(operator.add, (arg.error for arg in args))
    moved = ir.let(F64, moved * _SLACK, "error")
    # Results that differ at all are rounded differently.
    if own == zero(F64):
        rounding = select(moved > 0, size * (2.0**-23 if result.type is F32 else 2.0**-52), 0)
    else:
        rounding = library_error(name, result, [arg.value for arg in args])
    # An infinity or a NaN is DuckDB's too, unless an argument is near the edge of the function's domain.
    is_sure = both(*(arg.is_far_from(_to_one(arg) if name in ("asin", "acos") else arg.size) for arg in args))
    if name == "pow":
        is_sure = both(is_sure, either(args[1].is_exact, negated(args[0].value < 0)))
    error = select(intrinsic("is_finite", result), moved + rounding, _if(is_sure, zero(F64)))
    return ir.let(F64, select(are_exact, own, error), "error")
