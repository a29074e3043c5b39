"""Exact quantiles: the rows are sorted by slot and value, and each group finds its segment by binary search."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from massively_duck.codegen.aggregates.update import SortedRows, Update
from massively_duck.codegen.builder import Builder
from massively_duck.codegen.coding import encode, exact_to_float, optional
from massively_duck.codegen.exact import affine, combine, computed, within
from massively_duck.codegen.intrinsics import intrinsic, to_double
from massively_duck.codegen.ir import F64, FALSE, I64, U32, U64, U128, Term, eq, load, select
from massively_duck.codegen.keys import order_digits, sort_digits
from massively_duck.codegen.pipeline import Reader, Row
from massively_duck.codegen.scalar.temporal import finite_limits
from massively_duck.codegen.searches import first_where
from massively_duck.codegen.values import Integer, Real, Value, as_integer, float_kind
from massively_duck.plan.expressions import AggregateCall, Const
from massively_duck.plan.literals import MICROSECONDS_PER_DAY
from massively_duck.plan.types import BIGINT, DOUBLE, HUGEINT, INTERVAL, SqlType


def takes(call: AggregateCall) -> bool:
    source = call.args[0].type
    if call.name == "quantile_disc":
        return call.type == source
    keeps_its_type = call.type == source and source.name in ("DECIMAL", "TIME", "INTERVAL")
    return keeps_its_type or call.type.is_float or call.type.is_timestamp


def define(update: Update) -> Reader:
    call, source = update.call, update.row.pipeline
    value = replace(update.values[0], null=FALSE)
    encoded = encode(update.ir, value)
    rows = update.ir.remember(("sorted", call.args, update.live), lambda: _sorted(update, value))
    fraction = call.fraction
    assert fraction is not None

    def read(group: Row) -> Value:
        ir = group.ir
        words = rows.leading(ir)
        unit = ir.scalar("radix", U64, rows.unit, of=words)
        start, end = (_segment_start(ir, rows, words, slot * unit) for slot in (group.index, group.index + 1))
        count = ir.let(U32, end - start, "count")

        def at(rank: Term) -> Value:
            position = ir.let(U32, end - 1 - rank if call.descending else start + rank, "position")
            if rows.has_order or encoded is None:
                return group.fetch(source, rows.row_at(ir, position)).evaluate(call.args[0])
            return encoded[1].decode(ir, ir.let(U64, load(words, position) % unit, "code"), FALSE)

        if call.name == "quantile_disc":
            return optional(ir, count, lambda: at(_discrete_rank(ir, fraction, count)))
        return optional(ir, count, lambda: _interpolated(ir, fraction, count, at, call.type))

    return read


def _sorted(update: Update, value: Value) -> SortedRows:
    encoded, scan = encode(update.ir, value), update.scan
    is_one_digit = encoded is not None and encoded[1].span < 2**64
    if encoded is not None and is_one_digit:
        digits = [(encoded[0], encoded[1].span + 1)]
    else:
        digits = order_digits(update.ir, value) or sort_digits(update.row, update.call.args[0])
    return scan.sort([(scan.slot, scan.slots), *digits], update.live, with_order=encoded is None)


def _segment_start(ir: Builder, rows: SortedRows, words: Term, least: Term) -> Term:
    count = ir.scalar("count", U32, rows.rows, of=words)
    return ir.remember(("segment", words, least), lambda: first_where(ir, count, lambda at: load(words, at) >= least))


def _as_float(ir: Builder, fraction: Const) -> Term:
    assert isinstance(fraction.value, int | float)
    return ir.scalar("fraction", F64, fraction.value / 10**fraction.type.scale)


def _discrete_rank(ir: Builder, fraction: Const, count: Term) -> Term:
    if fraction.type.name == "DECIMAL" and fraction.type.scale <= 28:
        assert isinstance(fraction.value, int)
        unit = ir.scalar("unit", U128, 10**fraction.type.scale)
        above = count * (unit - ir.scalar("fraction", U128, fraction.value)) / unit
    else:
        above = intrinsic("floor", count - count * _as_float(ir, fraction))
    return ir.let(U32, intrinsic("greater", count - above.to(U32), 1) - 1, "rank")


def _interpolated(ir: Builder, fraction: Const, count: Term, at: Callable[[Term], Value], result: SqlType) -> Value:
    rank = ir.let(F64, (count - 1) * _as_float(ir, fraction), "rank")
    below, above = intrinsic("floor", rank), intrinsic("ceil", rank)
    low, high, share = at(below.to(U32)), at(above.to(U32)), ir.let(F64, rank - below)
    if result.is_float:
        x, y = (exact_to_float(ir, v, DOUBLE).term if isinstance(v, Integer) else v.term for v in (low, high))
        x, y = x.to(F64), y.to(F64)
        operands = (
            (y - x, share, x) if result.name == "FLOAT" else (x, 1 - share, y * share)
        )  # They differ at infinity.
        return Real(result, ir.let(float_kind(result), select(eq(share, 0), x, intrinsic("fma", *operands))), FALSE)
    if result == INTERVAL:
        return _between_intervals(ir, low, high, share)
    return _between(ir, as_integer(low), as_integer(high), share, result)


def _between_intervals(ir: Builder, first: Value, second: Value, share: Term) -> Integer:
    """By their lengths, in whole days and the rest. One that is itself the quantile keeps its months."""
    lengths = (
        computed(ir, BIGINT, intrinsic("interval_micros", v.term), FALSE, *HUGEINT.limits) for v in (first, second)
    )
    start, end = (within(ir, length, BIGINT.limits) for length in lengths)
    between = intrinsic("elapsed_interval", _between(ir, start, end, share, BIGINT).term)
    return computed(ir, INTERVAL, select(eq(share, 0), first.term, between), FALSE, *INTERVAL.limits)


def _between(ir: Builder, first: Integer, second: Integer, share: Term, result: SqlType) -> Integer:
    """DuckDB interpolates times, short decimals and long decimals each in its own way."""
    if first.type.name == "DATE":
        finite = (within(ir, value, finite_limits(value.type)) for value in (first, second))
        first, second = (affine(ir, value, result, MICROSECONDS_PER_DAY) for value in finite)
    if result.name == "DECIMAL" and result.width <= 18:
        start = first.term.to(F64)
        term = select(eq(share, 0), first.term, intrinsic("fma", second.term.to(F64) - start, share, start).to(I64))
    else:
        distance = combine(ir, "-", second, first, result)
        if result.name != "DECIMAL":  # Past this, as from an infinity, DuckDB goes through floats.
            distance = within(ir, distance, BIGINT.limits)
        part = to_double(distance.term) * share
        term = first.term + intrinsic("whole_part", part if result.name == "DECIMAL" else intrinsic("round", part))
    # Rounding to 53 bits can carry the result a little past either end.
    slack = max(-first.low, first.high) >> 50
    return within(ir, computed(ir, result, term, FALSE, first.low - slack, first.high + slack), result.limits)
