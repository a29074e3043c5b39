"""Values as unsigned codes in their own order, which is how they are grouped, joined, sorted and kept."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

from massively_duck.codegen.builder import Builder
from massively_duck.codegen.error_bounds import INEXACT_FUNCTIONS, checked_exact, is_approximate
from massively_duck.codegen.intrinsics import float_code, intrinsic
from massively_duck.codegen.ir import (
    F64,
    I32,
    I64,
    I128,
    TRUE,
    U32,
    U128,
    UNSIGNED,
    Declare,
    Term,
    Type,
    both,
    select,
    zero,
)
from massively_duck.codegen.values import (
    Grid,
    Integer,
    Real,
    Value,
    code_of,
    float_kind,
    from_code,
    grid_of,
    narrowest_kind,
    on_grid,
    unsigned_kind,
)
from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.immutable import immutable
from massively_duck.plan.types import HUGEINT, SqlType

# The code of NaN; see `f64_code` in numbers.cuh.
_FLOAT_SPANS = {"FLOAT": 0xFF000002, "DOUBLE": 0xFFE0000000000002}
EXACT_BITS = {"FLOAT": 24, "DOUBLE": 53}
# More than the microseconds of any interval.
_INTERVAL_BOUND = 2**73
# Up to so many steps from zero, even a FLOAT tells which step of its grid it is.
_MOST_STEPS = 2**21


@immutable
class Coding:
    """Codes from 0 to `span`, and the way back to values like `like`, in this kernel or another."""

    like: Value
    span: int
    steps: tuple[int, int] | None = None  # For a float on a grid: the step with code 0, and the steps in 1.

    def decode(self, ir: Builder, code: Term, null: Term) -> Value:
        like = self.like
        if isinstance(like, Integer):
            return from_code(ir, like, code, null)
        assert isinstance(like, Real)
        if self.steps is not None:
            first, divisions = self.steps
            step = code.to(I32) + ir.scalar("first", I32, first)
            return restored(ir, like, step.to(F64) / ir.scalar("divisions", F64, float(divisions)), null)
        if like.exact is not None:
            return exact_to_float(ir, from_code(ir, like.exact, code, null), like.type)
        return restored(ir, like, intrinsic(f"{like.kind.label}_of_code", code), null)


def encode(ir: Builder, value: Value, *, as_key: bool = False) -> tuple[Term, Coding] | None:
    """A code that keeps the value's order and can be undone, if there is one. As a key, -0.0 is 0.0."""
    if isinstance(value, Integer) and value.type.name != "INTERVAL":
        return code_of(ir, value), Coding(value, value.span)
    if not isinstance(value, Real):
        return None
    if value.exact is not None:
        return code_of(ir, value.exact), Coding(value, value.exact.span)
    value = comparable(ir, value) if as_key else value
    grid = grid_of(value) if as_key else None
    if grid and 0 < max(-grid.low, grid.high, 1) * grid.divisions < _MOST_STEPS:
        first, last = math.floor(grid.low * grid.divisions), math.ceil(grid.high * grid.divisions)
        step = intrinsic("rint", value.term.to(F64) * ir.scalar("divisions", F64, float(grid.divisions), of=value.term))
        code = ir.let(U32, step.to(I32) - ir.scalar("first", I32, first, of=value.term), "code")
        return code, Coding(value, last - first, (first, grid.divisions))
    number = value.term + 0 if as_key else value.term
    return ir.let(UNSIGNED[value.kind.size], float_code(number), "code"), Coding(value, _FLOAT_SPANS[value.type.name])


def carried_kind(value: Value) -> Type:
    """The narrowest type in which to keep a value."""
    return narrowest_kind(value.span) if isinstance(value, Integer) and value.span < 2**64 else value.kind


def carried(ir: Builder, value: Value) -> Term:
    """What to keep of a value, for `restored`."""
    return code_of(ir, value) if isinstance(value, Integer) and value.span < 2**64 else value.term


def restored(ir: Builder, like: Value, kept: Term, null: Term, error: Term | None = None) -> Value:
    if isinstance(like, Integer) and like.span < 2**64:
        return from_code(ir, like, ir.let(unsigned_kind(like.span), kept, "code"), null)
    if isinstance(like, Integer):
        like = Integer(like.type, like.term, null, like.low, like.high)
    elif isinstance(like, Real):
        like = replace(like, exact=None, error=error, grid=None)
    return replace(like, term=ir.let(like.kind, kept), null=null)


def optional(ir: Builder, condition: Term, make: Callable[[], Value]) -> Value:
    """What `make` writes, which runs only under `condition`; otherwise NULL."""
    null, outer = ir.mutable(TRUE, "is"), ir.body

    def keep(kind: Type, term: Term) -> Term:
        kept = ir.name("mutable", kind, "maybe")
        outer.insert(-1, Declare(kept, zero(kind)))
        ir.assign(kept, term)
        return kept

    with ir.only_if(condition):
        value = make()
        kept = keep(carried_kind(value), carried(ir, value))
        error = keep(F64, value.error) if isinstance(value, Real) and value.error is not None else None
        ir.assign(null, value.null)
    return restored(ir, value, kept, null, error)


def comparable(ir: Builder, value: Value) -> Value:
    """A value that compares as DuckDB compares this one."""
    if value.type.name == "INTERVAL":
        micros = ir.let(I128, intrinsic("interval_micros", value.term))
        return Integer(HUGEINT, micros, value.null, -_INTERVAL_BOUND, _INTERVAL_BOUND)
    return require_exact(checked_exact(ir, value))


def require_exact(value: Value) -> Value:
    """For a key or an order, in which every bit counts."""
    if is_approximate(value):
        raise NotAccelerated(
            "inexact_function",
            f"The unrounded result of {INEXACT_FUNCTIONS} is grouped, joined or sorted by, and its last bit could "
            "change the answer. Round it, as in round(ln(x), 3), or use its argument.",
        )
    return value


def exact_to_float(ir: Builder, value: Integer, target: SqlType) -> Real:
    """The nearest float to an integer or decimal, as in DuckDB."""
    kind, scale, whole = float_kind(target), value.type.scale, value.term
    limit, size = 2 ** EXACT_BITS[target.name], max(-value.low, value.high)
    number = whole.to(I64 if value.kind is I128 else value.kind).to(kind)
    if scale:
        # One division of two exact floats rounds only once.
        number /= ir.scalar("scale", kind, float(10**scale), of=whole)
    if value.kind is I128 or (scale and max(size, 5**scale) > limit):
        unit = ir.scalar("unit", U128, 10**scale, of=whole) if scale else 1
        long_way = intrinsic(f"nearest_{kind.label}", whole, unit)
        number = long_way if 5**scale > limit else select(both(whole > -limit, whole < limit), number, long_way)
    # With two bits to spare, different decimals stay different floats.
    result = Real(target, ir.let(kind, number), value.null, exact=value if size < limit // 4 else None)
    return on_grid(result, lambda: Grid(value.low / 10**scale, value.high / 10**scale, int(not scale)))
