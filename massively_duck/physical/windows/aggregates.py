"""Aggregates over frames.

Counts and exact sums are differences of prefix sums. The other states cannot be subtracted, or would lose digits, so a
running frame takes a segmented scan and any other a segment tree.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from massively_duck.codegen.aggregates.moments import FORMULAS
from massively_duck.codegen.arguments import Scratch
from massively_duck.codegen.coding import encode
from massively_duck.codegen.exact import computed, within
from massively_duck.codegen.folds import GREATEST, MOMENTS, SUMS, Monoid
from massively_duck.codegen.intrinsics import intrinsic
from massively_duck.codegen.ir import (
    F64,
    FALSE,
    I64,
    I128,
    TRUE,
    U32,
    U64,
    U128,
    Check,
    Term,
    both,
    eq,
    literal,
    negated,
    select,
    zero,
)
from massively_duck.codegen.pipeline import Reader, Row
from massively_duck.codegen.values import Integer, Real, Value, is_true, signed_kind, unsigned_kind
from massively_duck.physical.windows.frames import frame_of
from massively_duck.physical.windows.functions import Define
from massively_duck.physical.windows.sorted_rows import SortedRows, StateReader
from massively_duck.plan.aggregates import CANCELLED_SHARE_OF_A_GROUP, average_precision
from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.operators import WindowCall
from massively_duck.plan.types import HUGEINT

_LARGEST_SUM = 10**38 - 1  # Sums travel as DECIMAL(38).
_MAGNITUDE_WORDS = 3  # See magnitudes.cuh.
# The fields of a state of moments, by the number of variables and by the names that `FORMULAS` use.
_STATISTICS = {1: ("n", "x", "xx"), 2: ("n", "x", "y", "xx", "xy", "yy")}


class _Framed:
    """One call's arguments, as `gather` sees them. Rows that its FILTER rejects and NULLs are not `live`."""

    def __init__(self, rows: SortedRows, call: WindowCall) -> None:
        self.rows, self.function, self.frame = rows, call.function, frame_of(rows, call)
        row, self.ir = rows.gather.row, rows.gather.ir
        self.values = row.evaluate_all(call.function.args)
        wanted = TRUE if call.function.filter is None else is_true(row.evaluate(call.function.filter))
        self.live = self.ir.condition(both(wanted, *(negated(value.null) for value in self.values)))

    def count(self, row: Row) -> Term:
        marks = self.rows.marks(self.live)
        return row.ir.let(U32, marks.before(row, self.frame.end(row)) - marks.before(row, self.frame.begin(row)), "n")

    def is_empty(self, row: Row) -> Term:
        return FALSE if self.live == TRUE and self.frame.holds_its_row else row.ir.condition(eq(self.count(row), 0))

    def fold(self, monoid: Monoid, fields: Sequence[Term]) -> StateReader:
        """The merge of the frame's live states."""
        frame, leaves = self.frame, self._leaves(monoid, fields)
        if not frame.is_running:
            return self.rows.sliding(monoid, leaves, frame.bounds, frame.widest)
        running = self.rows.running(monoid, leaves, by_partition=True)

        def read(row: Row) -> list[Term]:
            is_bare = FALSE if frame.holds_its_row else eq(frame.begin(row), frame.end(row))
            return [row.ir.let(monoid.kind, select(is_bare, 0, each)) for each in running(row.at(frame.end(row) - 1))]

        return read

    def _leaves(self, monoid: Monoid, fields: Sequence[Term]) -> list[Term]:
        kind = monoid.kind
        return [self.ir.let(kind, select(self.live, field.to(kind), zero(kind)), "leaf") for field in fields]

    def exact_total(self, value: Integer) -> Callable[[Row], Integer]:
        most = max(min(self.frame.widest, self.rows.extent.rows), 1)
        value = within(self.ir, value, (-(_LARGEST_SUM // most), _LARGEST_SUM // most))
        low, high = min(value.low * most, 0), max(value.high * most, 0)
        monoid, kind = (SUMS[U128], I128) if signed_kind(low, high) is I128 else (SUMS[U64], I64)
        fields, frame = [value.term.to(kind)], self.frame
        if frame.is_running:
            total = self.fold(monoid, fields)
        else:
            prefixes = self.rows.running(monoid, self._leaves(monoid, fields), by_partition=False)

            def total(row: Row) -> list[Term]:
                """The prefix sums may wrap, since their difference fits."""
                first, last = (
                    select(eq(position, 0), 0, prefixes(row.at(position - 1))[0])
                    for position in (frame.begin(row), frame.end(row))
                )
                return [last - first]

        return lambda row: computed(row.ir, HUGEINT, total(row)[0].to(kind), self.is_empty(row), low, high)

    def float_total(self, value: Value) -> Callable[[Row], Term]:
        """As a group's sum does, it gives up when its terms cancel."""
        total, measures = self.fold(SUMS[F64], [value.term]), Scratch(8 * _MAGNITUDE_WORDS, fill=0)
        measured = self.ir.array("measured", U64, measures, _MAGNITUDE_WORDS)
        sink = self.rows.gather.sink("magnitudes", "magnitudes", measured)
        self.ir.do(intrinsic("measure_term", sink, self.live, value.term))

        def read(row: Row) -> Term:
            result, words = row.ir.let(F64, total(row)[0]), row.ir.array("measured", U64, measures)
            cancelled = intrinsic("has_cancelled", result, words, CANCELLED_SHARE_OF_A_GROUP)
            row.ir.fail_if(both(negated(self.is_empty(row)), cancelled), Check.FLOATS_CANCEL)
            return result

        return read


def _count(call: _Framed) -> Reader:
    return lambda row: computed(row.ir, call.function.type, call.count(row), FALSE, 0, call.rows.extent.rows)


def _sum(call: _Framed) -> Reader:
    (value,), sql_type = call.values, call.function.type
    if isinstance(value, Integer):
        exact = call.exact_total(value)
        return lambda row: within(row.ir, replace(exact(row), type=sql_type), sql_type.limits)
    total = call.float_total(value)
    return lambda row: Real(sql_type, total(row), call.is_empty(row))


def _average(call: _Framed) -> Reader:
    (value,) = call.values
    total = call.exact_total(value) if isinstance(value, Integer) else call.float_total(value)
    extra_bits = int(np.finfo(average_precision(value.type)).nmant) - 52

    def read(row: Row) -> Value:
        ir, count, summed = row.ir, call.count(row), total(row)
        if isinstance(summed, Term):
            mean = summed / count
        else:
            mean = intrinsic("mean_of", extra_bits, summed.term, count, ir.scalar("scale", F64, 10.0**value.type.scale))
        return Real(call.function.type, ir.let(F64, mean), call.is_empty(row))

    return read


def _extreme(call: _Framed) -> Reader:
    """The greatest of the values' codes, or of their distances from the last code."""
    (value,), name = call.values, call.function.name
    encoded = encode(call.ir, value)
    if encoded is None:
        columns = " or ".join(call.rows.gather.row.context.column_names(call.function.args[0]))
        raise NotAccelerated(
            "unsupported_aggregate",
            f"{name}() over a window's frame takes only strings that repeat, and those of {columns} are nearly all "
            "distinct. Over whole partitions, with no ORDER BY in the window, it takes any.",
        )
    (code, coding), is_least = encoded, name in ("min", "bool_and")
    kind = U64 if coding.span < 2**64 else U128
    best = call.fold(GREATEST[kind], [call.ir.scalar("span", kind, coding.span, of=code) - code if is_least else code])

    def read(row: Row) -> Value:
        (found,) = best(row)
        found = row.ir.scalar("span", kind, coding.span) - found if is_least else found
        return coding.decode(row.ir, row.ir.let(unsigned_kind(coding.span), found, "code"), call.is_empty(row))

    return read


def _moments(call: _Framed) -> Reader:
    formula, variables = FORMULAS[call.function.name], [value.term for value in reversed(call.values)]
    names, fields = list(inspect.signature(formula).parameters), _STATISTICS[len(variables)]
    # A value's deviation from itself is NaN unless it is finite.
    deviations = dict(zip("xy", (variable - variable for variable in variables), strict=False))
    products = [deviations[pair[0]] + deviations[pair[1]] for pair in fields[1 + len(variables) :]]
    state = call.fold(MOMENTS[len(variables)], [literal(1, F64), *variables, *products])

    def read(row: Row) -> Value:
        ir = row.ir
        known = {name: ir.let(F64, term) for name, term in zip(fields, state(row), strict=True)}
        for name in names[1:]:
            # What overflows depends on the order of the merges, and so does the mean of infinities.
            of_finite_rows = (intrinsic("is_finite", known[variable]) for variable in name if len(name) == 2)
            ir.fail_if(both(negated(intrinsic("is_finite", known[name])), *of_finite_rows), Check.OVERFLOW)
        result, null = formula(*(known[name] for name in names))
        return Real(call.function.type, ir.let(F64, result), ir.condition(null))

    return read


def _over_frames(define: Callable[[_Framed], Reader]) -> Define:
    return lambda rows, call: define(_Framed(rows, call))


AGGREGATES: dict[str, Define] = {
    **dict.fromkeys(("count_star", "count", "regr_count"), _over_frames(_count)),
    **dict.fromkeys(("sum", "count_if"), _over_frames(_sum)),
    "avg": _over_frames(_average),
    **dict.fromkeys(("min", "max", "bool_and", "bool_or"), _over_frames(_extreme)),
    **dict.fromkeys(FORMULAS, _over_frames(_moments)),
}
