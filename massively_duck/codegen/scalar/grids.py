"""The range of a rounded float, which lets a key such as `floor(x / 50) * 50` number its groups as an integer does."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence

from massively_duck.codegen.pipeline import Context
from massively_duck.codegen.values import Grid, Value, grid_of
from massively_duck.plan.expressions import Const, Parameter

_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
# More than the rounding of one operation on FLOAT values. Past the second, those may overflow.
_MARGIN, _GREATEST = 2.0**-20, 2.0**120


def of_constant(context: Context, expr: Const | Parameter) -> Grid | None:
    """For a parameter, one that serves any other value between the same powers of two."""
    if isinstance(expr, Parameter):
        return context.assume(expr, _around)
    number = float(expr.value or 0)
    return Grid(number, number, int(number.is_integer())) if math.isfinite(number) else None


def _around(number: float) -> Grid | None:
    if not abs(number) < _GREATEST:
        return None
    outer = math.copysign(2.0 ** math.frexp(number)[1], number) if number else 0.0
    return Grid(min(outer, outer / 2), max(outer, outer / 2), int(float(number).is_integer()))


def of_operation(name: str, args: Sequence[Value]) -> Grid | None:
    if name not in _OPERATORS or len(args) != 2:
        return None
    if (x := grid_of(args[0])) is None or (y := grid_of(args[1])) is None:
        return None
    if name == "/" and y.low <= 0 <= y.high:
        return None
    ends = [_OPERATORS[name](p, q) for p in x[:2] for q in y[:2]]
    # The operands' own bounds may have been rounded too, which counts where they cancel.
    size = max(map(abs, (*ends, *x[:2], *y[:2]) if name in "+-" else ends))
    if not size < _GREATEST:
        return None
    if name != "/":
        divisions = int(x.divisions == y.divisions == 1)
    else:
        divisions = int(y.low) if x.divisions == y.divisions == 1 and y.low == y.high > 0 else 0
    return Grid(min(ends) - size * _MARGIN, max(ends) + size * _MARGIN, divisions)


def of_rounding(value: Value, digits: int) -> Grid | None:
    if (grid := grid_of(value)) is None:
        return None
    reach = 10.0**-digits + max(-grid.low, grid.high) * _MARGIN
    return Grid(grid.low - reach, grid.high + reach, 10 ** max(digits, 0))
