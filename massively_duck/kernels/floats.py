"""Floating-point arithmetic and mathematical functions."""

from __future__ import annotations

from typing import TYPE_CHECKING

from massively_duck.kernels.code import Check, Weight, both, either, negated
from massively_duck.kernels.coding import require_exact
from massively_duck.kernels.value_tables import constant_number, look_up
from massively_duck.kernels.values import Real, Value, boolean, float_ctype
from massively_duck.plan.expressions import Call

if TYPE_CHECKING:
    from massively_duck.kernels.pipeline import Row

# By name and argument count. IEEE 754 fixes every bit of these, so all devices agree with DuckDB.
_SMOOTH = {
    ("+", 1): "{0}",
    ("-", 1): "-{0}",
    ("+", 2): "{0} + {1}",
    ("-", 2): "{0} - {1}",
    ("*", 2): "{0} * {1}",
    ("/", 2): "{0} / {1}",
    ("//", 2): "{0} / {1}",
    ("abs", 1): "fabs((f64){0})",
    ("@", 1): "fabs((f64){0})",
    ("sqrt", 1): "sqrt({0})",
    ("degrees", 1): "{0} * (180 / 3.141592653589793)",
    ("radians", 1): "{0} * (3.141592653589793 / 180)",
}

# As exact, but they jump, so their arguments must be exact too.
_STEPPED = {
    ("%", 2): "fmod((f64){0}, (f64){1})",
    ("ceiling", 1): "ceil((f64){0})",
    **{(name, 1): name + "((f64){0})" for name in ("floor", "ceil", "trunc", "round")},
}

# Libraries differ in the last bit of these.
_APPROXIMATE = {
    **{(name, 1): name + "({0})" for name in ("exp", "log2", "log10", "cbrt", "sin", "cos", "tan")},
    **{(name, 1): name + "({0})" for name in ("asin", "acos", "atan")},
    **dict.fromkeys([("pow", 2), ("power", 2), ("**", 2), ("^", 2)], "pow({0}, {1})"),
    ("ln", 1): "log({0})",
    ("log", 1): "log10({0})",
    ("atan2", 2): "atan2({0}, {1})",
}

_TESTS = {"isnan": "({0} != {0})", "isfinite": "is_finite({0})", "isinf": "(({0} == {0}) & !is_finite({0}))"}

# DuckDB takes some milliseconds over this many values, and its results are then exact.
_MAX_TABULATED = 2**17


def _formula(row: Row, call: Call) -> Value | None:
    key = (call.name, len(call.args))
    template = _SMOOTH.get(key) or _STEPPED.get(key) or _APPROXIMATE.get(key)
    if template is None or not call.type.is_float or not all(arg.type.is_float for arg in call.args):
        return None
    code, settings = row.code, row.code.supplies.session.settings
    if key in _APPROXIMATE:
        tabulated = look_up(row, call, _MAX_TABULATED)
        if tabulated is not None:
            return tabulated
        code.weigh(Weight.HEAVY)
    args = row.evaluate_all(call.args)
    if key in _STEPPED:
        args = [require_exact(arg) for arg in args]
    null = code.condition(either(*(arg.null for arg in args)))
    text = code.let(float_ctype(call.type), template.format(*(arg.text for arg in args)))
    if call.name == "//":
        code.fail_if(both(f"({args[1].text} == 0)", negated(null)), Check.DIVISION_BY_ZERO)
    if not settings.ieee_floating_point_ops:
        code.fail_if(both(f"!is_finite({text})", negated(null)), Check.FUNCTION_ERROR)
    approximate = key in _APPROXIMATE or any(isinstance(arg, Real) and arg.approximate for arg in args)
    return Real(call.type, text, null, approximate=approximate)


def _round(row: Row, call: Call) -> Value | None:
    if len(call.args) == 1:
        return _formula(row, call)
    digits = constant_number(call.args[1])
    if not call.type.is_float or digits is None or abs(digits) > 22:
        return None
    code, x = row.code, require_exact(row.evaluate(call.args[0]))
    unit = code.scalar("unit", "f64", 10.0 ** abs(digits))
    scaled = f"round_to_fraction({x.text}, {unit})" if digits >= 0 else f"round({x.text} / {unit}) * {unit}"
    rounded = code.let(x.ctype, scaled)
    return Real(call.type, code.let(x.ctype, f"is_finite({rounded}) ? {rounded} : {x.text}"), x.null)


def _test(row: Row, call: Call) -> Value | None:
    if not call.args[0].type.is_float:
        return None
    x = row.evaluate(call.args[0])
    return boolean(row.code, _TESTS[call.name].format(x.text), x.null)


FUNCTIONS = {
    **{name: _formula for name, _ in (*_SMOOTH, *_STEPPED, *_APPROXIMATE)},
    **dict.fromkeys(_TESTS, _test),
    "round": _round,
}
