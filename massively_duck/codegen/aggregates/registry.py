"""Every aggregate that kernels compute: its definition, the calls that it takes, and what the cost model must know.

A definition adds one row to its states, and returns the reader of a group's result.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from massively_duck.codegen.aggregates import hyperloglog, moments, picks, quantiles, times
from massively_duck.codegen.aggregates.update import Pass, SecondPass, Update, as_result
from massively_duck.codegen.coding import encode
from massively_duck.codegen.exact import bitwise_range, computed
from massively_duck.codegen.intrinsics import intrinsic
from massively_duck.codegen.ir import F64, I128, U64, U128, Term, eq, ne, negated
from massively_duck.codegen.pipeline import Reader, Row
from massively_duck.codegen.values import Integer, Real, Value, as_condition, as_integer, boolean
from massively_duck.plan.aggregates import average_precision
from massively_duck.plan.expressions import AggregateCall

Define = Callable[[Update], Reader | SecondPass]


class Definition(NamedTuple):
    define: Define
    takes: Callable[[AggregateCall], bool] = lambda call: True  # Asked only of types that can be resident.
    ignores_distinct: bool = False  # Repeats change nothing.
    takes_nulls: int = 0  # So many leading arguments may be NULL in a row that counts.
    updates: int = 1  # Running values for each row, on either engine.
    sorts: bool = False

    def apply(self, scan: Pass, call: AggregateCall) -> Reader | SecondPass:
        call = replace(call, distinct=False) if self.ignores_distinct else call
        return self.define(Update(scan, call, self.takes_nulls))


def _count(update: Update) -> Reader:
    return as_result(update.count(), update.call)


def _sum(update: Update) -> Reader:
    (value,) = update.values
    if isinstance(value, Integer):
        return as_result(update.exact_total(value), update.call)
    total, empty = update.checked_float_total(value.term), update.emptiness()
    return lambda group: Real(update.call.type, total(group), empty(group))


def _average(update: Update) -> Reader:
    (value,) = update.values
    if not _of_a_number(update.call):
        return (times.average_interval if value.type.name == "INTERVAL" else times.average_moment)(update)
    count = update.count()
    total = update.exact_total(value) if isinstance(value, Integer) else update.checked_float_total(value.term)
    return _mean(update, total, lambda group: count(group).term)


def _average_of_sums(update: Update) -> Reader:
    """Takes the exact sum and the count of each part of a group."""
    total, count = (update.exact_total(as_integer(value)) for value in update.values)
    return _mean(update, total, lambda group: count(group).term.to(U64))


def _mean(update: Update, total: Callable[[Row], Integer | Term], count: Callable[[Row], Term]) -> Reader:
    value = update.values[0]
    extra_bits = int(np.finfo(average_precision(value.type)).nmant) - 52

    def read(group: Row) -> Value:
        ir, rows, summed = group.ir, count(group), total(group)
        if isinstance(summed, Term):
            mean = summed / rows
        else:
            mean = intrinsic("mean_of", extra_bits, summed.term, rows, ir.scalar("scale", F64, 10.0**value.type.scale))
        return Real(update.call.type, ir.let(F64, mean), ir.condition(eq(rows, 0)))

    return read


def _extreme(update: Update) -> Reader:
    encoded = encode(update.ir, update.values[0])
    if encoded is None or encoded[1].span >= 2**64:
        return picks.by_comparing(update)
    return update.extreme(*encoded, greatest=update.call.name == "max")


def _all_or_any(update: Update) -> Reader:
    every, holds = update.call.name == "bool_and", as_condition(update.values[0])
    found, empty = update.scan.states.field("OR", update.live, negated(holds) if every else holds), update.emptiness()
    return lambda group: boolean(group.ir, (eq if every else ne)(found.read(group), 0), empty(group))


def _bits(update: Update) -> Reader:
    """AND is the complement of the complements' OR, which keeps zero as the identity."""
    value, call, empty = as_integer(update.values[0]), update.call, update.emptiness()

    def flip(term: Term) -> Term:
        return ~term if call.name == "bit_and" else term

    halves = [
        update.scan.states.field(
            "XOR" if call.name == "bit_xor" else "OR", update.live, flip((value.term.to(I128) >> shift).to(U64))
        )
        for shift in ((0, 64) if value.kind is I128 else (0,))
    ]

    def read(group: Row) -> Value:
        low, *high = (half.read(group) for half in halves)
        whole = high[0].to(U128) << 64 | low if high else low
        return computed(group.ir, call.type, flip(whole), empty(group), *bitwise_range(value.low, value.high))

    return read


def _of_a_number(call: AggregateCall) -> bool:
    kind = call.args[0].type
    return kind.is_exact_number or kind.is_float or kind.name == "BOOLEAN"


def _has_an_average(call: AggregateCall) -> bool:
    return _of_a_number(call) or call.type == call.args[0].type


_PICK = Definition(picks.define, ignores_distinct=True, updates=4)

AGGREGATES: dict[str, Definition] = {
    **dict.fromkeys(("count_star", "count", "regr_count"), Definition(_count)),
    "count_tuples": Definition(_count, takes_nulls=sys.maxsize),
    "count_if": Definition(_sum),
    "sum": Definition(_sum, _of_a_number),
    "avg": Definition(_average, _has_an_average),
    "avg_of_sums": Definition(_average_of_sums, updates=2),  # Our own name.
    **dict.fromkeys(("min", "max"), Definition(_extreme, ignores_distinct=True)),
    **dict.fromkeys(("arg_min", "arg_max"), _PICK),
    **dict.fromkeys(("arg_min_null", "arg_max_null"), _PICK._replace(takes_nulls=1)),
    **dict.fromkeys(("arg_min_nulls_last", "arg_max_nulls_last"), _PICK._replace(takes_nulls=2)),
    **dict.fromkeys(("first", "last"), _PICK._replace(takes_nulls=1)),
    "any_value": _PICK._replace(updates=1),
    # DISTINCT would first merge the strings that a default collation holds equal.
    "approx_count_distinct": Definition(
        hyperloglog.define,
        lambda call: not (call.distinct and call.args[0].type.name == "VARCHAR"),
        ignores_distinct=True,
        updates=2,
    ),
    **dict.fromkeys(("bool_and", "bool_or"), Definition(_all_or_any, ignores_distinct=True)),
    **dict.fromkeys(("bit_and", "bit_or"), Definition(_bits, ignores_distinct=True)),
    "bit_xor": Definition(_bits),
    **dict.fromkeys(moments.FORMULAS, Definition(moments.define, updates=4)),
    **dict.fromkeys(
        ("quantile_cont", "quantile_disc"), Definition(quantiles.define, quantiles.takes, updates=4, sorts=True)
    ),
}
