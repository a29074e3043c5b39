"""Exact quantiles: the rows are sorted by slot and value, and each group finds its segment by binary search."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from massively_duck.kernels.arithmetic import affine, combine, computed, within
from massively_duck.kernels.code import FALSE, Code
from massively_duck.kernels.coding import encode, exact_to_float, optional
from massively_duck.kernels.pipeline import Reader, Row
from massively_duck.kernels.slots import source_row
from massively_duck.kernels.sorting import Sorter, order_digits, refuse_text
from massively_duck.kernels.temporal import finite_limits
from massively_duck.kernels.update import Update
from massively_duck.kernels.values import Integer, Real, Value, as_integer, float_ctype
from massively_duck.plan.expressions import AggregateCall, Const
from massively_duck.plan.types import DOUBLE, SqlType

_MICROS_A_DAY = 86_400_000_000


def takes(call: AggregateCall) -> bool:
    source = call.args[0].type
    if call.name == "quantile_disc":
        return call.type == source
    return call.type.is_float or call.type.is_timestamp or (call.type == source and source.name in ("DECIMAL", "TIME"))


def define(update: Update) -> Reader:
    call, source = update.call, update.row.pipeline
    value = replace(update.values[0], null=FALSE)
    encoded = encode(update.code, value)
    sorter = update.code.remember(("sorted", call.args, update.live), lambda: _sorter(update, value))
    fraction = call.fraction
    assert fraction is not None

    def read(group: Row) -> Value:
        code = group.code
        words = code.pointer("sorted", sorter.ctype, sorter.leading, sorter.rows)
        start, end = (_segment_start(code, sorter, words, slot) for slot in (group.index, f"({group.index} + 1)"))
        count = code.let("u32", f"{end} - {start}", "count")

        def at(rank: str) -> Value:
            position = code.let("u32", f"{end} - 1 - {rank}" if call.descending else f"{start} + {rank}", "position")
            if sorter.has_order or encoded is None:
                return source_row(group, source, sorter.row_at(code, position)).evaluate(call.args[0])
            digit = f"{words}[{position}] % {code.scalar('radix', 'u64', sorter.unit, of=words)}"
            return encoded[1].decode(code, code.let("u64", digit, "code"), FALSE)

        if call.name == "quantile_disc":
            return optional(code, count, lambda: at(_discrete_rank(code, fraction, count)))
        return optional(code, count, lambda: _interpolated(code, fraction, count, at, call.type))

    return read


def _sorter(update: Update, value: Value) -> Sorter:
    encoded = encode(update.code, value)
    digits = (
        [(encoded[0], encoded[1].span + 1)] if encoded and encoded[1].span < 2**64 else order_digits(update.code, value)
    )
    if digits is None:
        raise refuse_text()
    scan, supplies = update.scan, update.code.supplies
    sorter = Sorter(scan.program, [(scan.slot, scan.slots), *digits], update.live, with_order=encoded is None)
    scan.afterwards.append(lambda: sorter.sort(supplies))
    return sorter


def _segment_start(code: Code, sorter: Sorter, words: str, slot: str) -> str:
    def search() -> str:
        unit = code.scalar("radix", "u64", sorter.unit, of=words)
        reached = code.function("reached", "at", "bool", lambda at: f"{words}[{at}] >= {slot} * {unit}")
        return code.let("u32", f"first_where({code.scalar('count', 'u32', sorter.rows, of=words)}, {reached})", "start")

    return code.remember(("segment", words, slot), search)


def _as_float(code: Code, fraction: Const) -> str:
    assert isinstance(fraction.value, int | float)
    return code.scalar("fraction", "f64", fraction.value / 10**fraction.type.scale)


def _discrete_rank(code: Code, fraction: Const, count: str) -> str:
    if fraction.type.name == "DECIMAL" and fraction.type.scale <= 28:
        assert isinstance(fraction.value, int)
        unit = code.scalar("unit", "u128", 10**fraction.type.scale)
        above = f"(u32)({count} * ({unit} - {code.scalar('fraction', 'u128', fraction.value)}) / {unit})"
    else:
        above = f"(u32)floor({count} - {count} * {_as_float(code, fraction)})"
    return code.let("u32", f"greater({count} - {above}, 1u) - 1", "rank")


def _interpolated(code: Code, fraction: Const, count: str, at: Callable[[str], Value], result: SqlType) -> Value:
    rank = code.let("f64", f"({count} - 1) * {_as_float(code, fraction)}", "rank")
    low, high, share = at(f"(u32)floor({rank})"), at(f"(u32)ceil({rank})"), code.let("f64", f"{rank} - floor({rank})")
    if result.is_float:
        x, y = (exact_to_float(code, v, DOUBLE).text if isinstance(v, Integer) else v.text for v in (low, high))
        text = f"{share} == 0 ? {x} : fma((f64){x}, 1 - {share}, {y} * {share})"
        return Real(result, code.let(float_ctype(result), text), FALSE)
    return _between(code, as_integer(low), as_integer(high), share, result)


def _between(code: Code, first: Integer, second: Integer, share: str, result: SqlType) -> Integer:
    """DuckDB interpolates times, short decimals and long decimals each in its own way."""
    if first.type.name == "DATE":
        finite = (within(code, value, finite_limits(value.type)) for value in (first, second))
        first, second = (affine(code, value, result, _MICROS_A_DAY) for value in finite)
    if result.name == "DECIMAL" and result.width <= 18:
        start = f"(f64){first.text}"
        text = f"{share} == 0 ? {first.text} : (i64)fma((f64){second.text} - {start}, {share}, {start})"
    else:
        part = f"to_double({combine(code, '-', second, first, result).text}) * {share}"
        text = f"{first.text} + whole_part({part if result.name == 'DECIMAL' else f'round({part})'})"
    # Rounding to 53 bits can carry the result a little past either end.
    slack = max(-first.low, first.high) >> 50
    return within(code, computed(code, result, text, FALSE, first.low - slack, first.high + slack), result.limits)
