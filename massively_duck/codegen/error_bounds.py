"""Decisions that rest on a float whose last bits may differ from DuckDB's.

Such a value comes with an `error`, a bound on its distance from DuckDB's, which is infinite or NaN in a row where
nothing is known. A row fails its check only if a value within that distance would be decided otherwise.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from massively_duck.codegen.builder import Builder
from massively_duck.codegen.intrinsics import intrinsic
from massively_duck.codegen.ir import F64, Check, Term, both, either, ne, negated, zero
from massively_duck.codegen.values import Real, Value
from massively_duck.plan.decline import NotAccelerated

INEXACT_FUNCTIONS = "exp(), a logarithm, a power or a trigonometric function"


def is_approximate(value: Value) -> bool:
    return isinstance(value, Real) and value.approximate


def known_error(value: Value) -> Term | None:
    return value.error if isinstance(value, Real) and value.approximate else zero(F64)


def error_of(value: Value) -> Term:
    error = known_error(value)
    if error is None:
        raise NotAccelerated(
            "inexact_function",
            f"The min, max, quantile or union of {INEXACT_FUNCTIONS} is compared or rounded, and its last bit could "
            "change the answer. Round the function's result first, or apply the function last.",
        )
    return error


def checked_exact(ir: Builder, value: Value) -> Value:
    """A value that is mostly exact as an exact one, with a check for the other rows. Any other is left as it is."""
    if not (isinstance(value, Real) and value.is_mostly_exact and value.error is not None):
        return value
    _fail_if(ir, ne(value.error, 0), value)
    return replace(value, approximate=False, error=None)


def exact_bound(ir: Builder, value: Value, is_upper: bool) -> Value:
    """An exact value that DuckDB's is not above, or not below."""
    if not is_approximate(value):
        return value
    error = error_of(value)
    check_bounded(ir, value)
    return Real(value.type, ir.let(value.kind, value.term + error if is_upper else value.term - error), value.null)


def check_step(ir: Builder, value: Value, step: Callable[[Term], Term]) -> None:
    """Checks that `step`, which never falls, gives what it gives for DuckDB's value."""
    if is_approximate(value):
        error = error_of(value)
        low, high = (ir.let(value.kind, end) for end in (value.term - error, value.term + error))
        _fail_if(ir, both(ne(error, 0), either(ne(step(low), step(high)), ne(error, error))), value)


def check_bounded(ir: Builder, value: Value) -> None:
    """Checks that the value is finite just if DuckDB's is."""
    if isinstance(value, Real) and value.error is not None:
        _fail_if(ir, negated(intrinsic("is_finite", value.error)), value)


def check_apart(ir: Builder, x: Value, y: Value) -> None:
    """Checks that two values compare as DuckDB's do."""
    if is_approximate(x) or is_approximate(y):
        error = ir.let(F64, error_of(x) + error_of(y), "error")
        is_near = both(error > 0, intrinsic("fabs", x.term.to(F64) - y.term) <= error)
        _fail_if(ir, either(is_near, negated(intrinsic("is_finite", error))), x, y)


def _fail_if(ir: Builder, condition: Term, *values: Value) -> None:
    ir.fail_if(both(condition, *(negated(value.null) for value in values)), Check.TOO_CLOSE_TO_CALL)
