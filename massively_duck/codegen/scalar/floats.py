"""Floating-point arithmetic and mathematical functions."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from massively_duck.codegen.error_bounds import check_bounded, check_step, is_approximate, known_error
from massively_duck.codegen.intrinsics import intrinsic
from massively_duck.codegen.ir import F64, Check, Term, both, either, eq, ne, negated, select, zero
from massively_duck.codegen.pipeline import Row
from massively_duck.codegen.scalar.constants import known_number
from massively_duck.codegen.scalar.exact_points import at_round_numbers, at_whole_numbers
from massively_duck.codegen.scalar.grids import of_operation, of_rounding
from massively_duck.codegen.scalar.propagation import Bounded, library_error, propagated
from massively_duck.codegen.scalar.value_tables import look_up
from massively_duck.codegen.values import Real, Value, boolean, float_kind, on_grid
from massively_duck.plan.expressions import Call

Formula = Callable[..., Term]

# By name and argument count. IEEE 754 fixes every bit of these, so all devices agree with DuckDB.
_EXACT: dict[tuple[str, int], Formula] = {
    ("+", 1): lambda x: x,
    ("-", 1): operator.neg,
    ("+", 2): operator.add,
    ("-", 2): operator.sub,
    ("*", 2): operator.mul,
    ("/", 2): operator.truediv,
    ("//", 2): operator.truediv,
    ("%", 2): partial(intrinsic, "fmod"),
    ("abs", 1): partial(intrinsic, "fabs"),
    ("sqrt", 1): partial(intrinsic, "sqrt"),
    ("degrees", 1): lambda x: x * (180 / math.pi),
    ("radians", 1): lambda x: x * (math.pi / 180),
}
# Libraries differ in the last bit of these.
_APPROXIMATE: dict[tuple[str, int], Formula] = {
    **{(name, 1): partial(intrinsic, name) for name in ("exp", "log2", "log10", "cbrt", "sin", "cos", "tan")},
    **{(name, 1): partial(intrinsic, name) for name in ("asin", "acos", "atan")},
    **{(name, 2): partial(intrinsic, name) for name in ("pow", "atan2")},
    ("ln", 1): partial(intrinsic, "log"),
    ("log", 1): partial(intrinsic, "log10"),
}
LIBRARY_FUNCTIONS = frozenset(name for name, _ in _APPROXIMATE)
_TESTS: dict[str, Formula] = {
    "isnan": lambda x: ne(x, x),
    "isfinite": partial(intrinsic, "is_finite"),
    "isinf": lambda x: both(eq(x, x), negated(intrinsic("is_finite", x))),
}
# DuckDB takes some milliseconds over this many values, and its results are then exact.
MAX_TABULATED = 2**17


def _formula(row: Row, call: Call) -> Value | None:
    key = (call.name, len(call.args))
    formula = _EXACT.get(key) or _APPROXIMATE.get(key)
    if formula is None or not call.type.is_float or not all(arg.type.is_float for arg in call.args):
        return None
    if key in _APPROXIMATE and (tabulated := look_up(row, call, MAX_TABULATED)) is not None:
        return tabulated
    ir, args = row.ir, row.evaluate_all(call.args)
    null = ir.condition(either(*(arg.null for arg in args)))
    result = Real(call.type, ir.let(float_kind(call.type), formula(*(arg.term for arg in args))), null)
    if call.name == "//":
        ir.fail_if(both(eq(args[1].term, 0), negated(null)), Check.DIVISION_BY_ZERO)
    if key in _APPROXIMATE or any(map(is_approximate, args)):
        result = _with_error(row, call, args, result)
    _check_finite(row, result)
    return on_grid(result, partial(of_operation, call.name, args))


def _check_finite(row: Row, result: Real) -> None:
    if not row.context.evaluator.settings.ieee_floating_point_ops:
        check_bounded(row.ir, result)
        row.ir.fail_if(both(negated(intrinsic("is_finite", result.term)), negated(result.null)), Check.FUNCTION_ERROR)


def _with_error(row: Row, call: Call, args: list[Value], result: Real) -> Real:
    """What only the error needs is dropped from a kernel that never reads it."""
    ir, term, own, terms = row.ir, result.term, zero(F64), [arg.term.to(F64) for arg in args]
    bounded = [Bounded(arg.term.to(F64), error) for arg in args if (error := known_error(arg)) is not None]
    if len(bounded) < len(args):
        return replace(result, approximate=True)
    is_mostly_exact = all(arg.is_mostly_exact for arg in args if isinstance(arg, Real) and arg.approximate)
    if (call.name, len(args)) in _APPROXIMATE:
        own, tabulated = library_error(call.name, term, terms), at_whole_numbers(row, call)
        for point in filter(None, (at_round_numbers(row, call.name, terms), tabulated)):
            holds = ir.condition(point.holds)
            term, own = ir.let(F64, select(holds, point.result, term)), select(holds, zero(F64), own)
        is_mostly_exact &= tabulated is not None
    error = propagated(ir, call.name, term, bounded, own)
    return Real(call.type, term, result.null, approximate=True, error=error, is_mostly_exact=is_mostly_exact)


def _logarithm(row: Row, call: Call) -> Value | None:
    if len(call.args) == 1:
        return _formula(row, call)
    if (tabulated := look_up(row, call, MAX_TABULATED)) is not None:
        return tabulated
    base, number = (Call("log10", (arg,), call.type) for arg in call.args)
    return row.evaluate(Call("/", (number, base), call.type))


def _round(row: Row, call: Call) -> Value | None:
    if not call.type.is_float or not call.args[0].type.is_float:
        return None
    digits = known_number(row, call.args[1]) if len(call.args) > 1 else 0
    if digits is None or abs(digits) > 22 or (len(call.args) > 1 and call.name != "round"):
        return None
    ir, x = row.ir, row.evaluate(call.args[0])
    unit = ir.scalar("unit", F64, 10.0 ** abs(digits)) if len(call.args) > 1 else None

    def rounded(number: Term) -> Term:
        if unit is None:
            return ir.let(x.kind, intrinsic(call.name, number))
        near = intrinsic("round_to_fraction", number, unit) if digits >= 0 else intrinsic("round", number / unit) * unit
        near = ir.let(x.kind, near)
        return ir.let(x.kind, select(intrinsic("is_finite", near), near, number))

    check_step(ir, x, rounded)
    result = Real(call.type, rounded(x.term), x.null)
    if unit is None:
        _check_finite(row, result)
    return on_grid(result, partial(of_rounding, x, digits))


def _test(row: Row, call: Call) -> Value | None:
    if not call.args[0].type.is_float:
        return None
    x = row.evaluate(call.args[0])
    check_bounded(row.ir, x)
    return boolean(row.ir, _TESTS[call.name](x.term), x.null)


FUNCTIONS = {
    **{name: _formula for name, _ in (*_EXACT, *_APPROXIMATE)},
    **dict.fromkeys(("floor", "ceil", "trunc", "round"), _round),
    "log": _logarithm,
    **dict.fromkeys(_TESTS, _test),
}
