"""The arguments at which a logarithm or a power is made to give DuckDB's very bits.

Round numbers are common in data, and their results lie right on the borders of buckets: `log10(1000)`, `ln(8) / ln(2)`,
`pow(5, 2)`, `pow(10, floor(y))`. An error bound alone would fail all of those rows.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from massively_duck.codegen.arguments import Constant
from massively_duck.codegen.intrinsics import intrinsic
from massively_duck.codegen.ir import F64, FALSE, I32, U32, Term, both, eq, load, negated, select
from massively_duck.codegen.pipeline import Row
from massively_duck.codegen.scalar.value_tables import read_table, replaced, varying_argument
from massively_duck.codegen.values import Integer
from massively_duck.plan.arrays import to_arrow
from massively_duck.plan.evaluator import Evaluator
from massively_duck.plan.expressions import Call, Expr, Ref
from massively_duck.plan.render_expression import builtin
from massively_duck.plan.types import DOUBLE, INTEGER
from massively_duck.storage.encoding.unpack import contiguous, physical_values

# A float's exponent and first six bits number its cell, from 2^-32 to 2^64. Each cell has one round number.
_CELL_SHIFT, _FIRST_CELL, _CELLS = 46, (1023 - 32) * 64, 96 * 64
_WITH_ROUND_NUMBERS = frozenset({"ln", "log", "log2", "log10", "cbrt"})
_ROUNDINGS = frozenset({"floor", "ceil", "trunc", "round"})
# Beyond the base-2 logarithm of any float.
_GREATEST_WHOLE = 1100


class ExactPoint(NamedTuple):
    """Where the condition `holds`, DuckDB's result is `result`."""

    holds: Term
    result: Term


def at_round_numbers(row: Row, name: str, args: list[Term]) -> ExactPoint | None:
    ir, x = row.ir, args[0]
    if name == "pow":
        power = ir.let(F64, intrinsic("exact_power", *args), "power")
        return ExactPoint(eq(power, power), power)
    if name in ("exp", "cos"):
        return ExactPoint(eq(x, 0), x + 1)
    if name not in _WITH_ROUND_NUMBERS:
        return None
    table = row.context.reuse(("round numbers", name), partial(_round_numbers, row.context.evaluator, name))
    pairs = ir.array("round_numbers", F64, table, 2 * _CELLS)
    cell = ir.let(U32, (intrinsic("float_word", x) >> _CELL_SHIFT).to(U32) - _FIRST_CELL, "cell")
    entry = ir.let(U32, select(cell < _CELLS, cell, 0), "entry")
    return ExactPoint(eq(load(pairs, entry), x), load(pairs, entry + _CELLS))


def _round_numbers(evaluator: Evaluator, name: str) -> Constant:
    """Each cell's number, which is a power if it has one and else its first; then DuckDB's result for each."""
    numbers = (np.arange(_FIRST_CELL, _FIRST_CELL + _CELLS, dtype="u8") << np.uint64(_CELL_SHIFT)).view("f8")
    powers = [float(base**n) for base in (7, 6, 5, 3) for n in range(20)] + [float(f"1e{n}") for n in range(-9, 20)]
    for power in (*powers, *(2.0**n for n in range(-32, 64))):
        numbers[(int(np.float64(power).view("u8")) >> _CELL_SHIFT) - _FIRST_CELL] = power
    domain = pa.Table.from_arrays([to_arrow(numbers, None, DOUBLE)], ["x"])
    results = contiguous(evaluator.evaluate(builtin(name, "x"), domain).column(0))
    return Constant(np.concatenate([numbers, physical_values(results, DOUBLE)]))


def at_whole_numbers(row: Row, call: Call) -> ExactPoint | None:
    """For a function of a rounded float, DuckDB tabulates the small whole numbers."""
    subject = _rounded_part(call)
    if subject is None:
        return None
    ir, value = row.ir, row.evaluate(subject)
    x = ir.let(F64, value.term)
    is_negative_zero = eq(intrinsic("float_word", x), 1 << 63)
    holds = ir.condition(both(intrinsic("fabs", x) <= _GREATEST_WHOLE, negated(is_negative_zero), negated(value.null)))
    code = ir.let(U32, select(holds, x + _GREATEST_WHOLE, _GREATEST_WHOLE).to(I32), "code")
    index = Integer(INTEGER, code.to(I32), FALSE, 0, 2 * _GREATEST_WHOLE, code=code)
    numbers = np.arange(-_GREATEST_WHOLE, _GREATEST_WHOLE + 1, dtype="f8")
    function = replaced(call, {subject: Ref(0, DOUBLE)})
    with ir.checked_only_if(holds):
        found = read_table(row, function, index, "whole numbers", lambda: to_arrow(numbers, None, DOUBLE))
    return ExactPoint(both(holds, negated(found.null)), found.term)


def _rounded_part(call: Call) -> Expr | None:
    """The whole DOUBLE that the call is a function of, if it is a rounding's result."""
    part = varying_argument(call)
    if not isinstance(part, Call) or part.type != DOUBLE:
        return None
    source: Expr = part
    while isinstance(source, Call) and source.name == "cast" and (source is part or source.type.is_integer):
        source = source.args[0]
    is_rounded = isinstance(source, Call) and source.name in _ROUNDINGS and len(source.args) == 1
    return part if is_rounded else _rounded_part(part)
