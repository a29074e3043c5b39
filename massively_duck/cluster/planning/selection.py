"""Finds a quantile of a few large groups without moving their rows, in two passes that both merge.

The first counts each group's values in buckets, which shows between which two values the quantile lies. The second
counts each value between those, and all that lie below or above.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from massively_duck.cluster.planning.partials import compare, fail_if, function, real
from massively_duck.cluster.planning.stages import FMA
from massively_duck.plan.expressions import AggregateCall, Call, Const, Expr, Ref, SortKey
from massively_duck.plan.logic import call as apply
from massively_duck.plan.numbering import Numbering
from massively_duck.plan.operators import (
    Aggregate,
    Filter,
    FrameBound,
    Join,
    JoinKey,
    Node,
    Project,
    Window,
    WindowCall,
)
from massively_duck.plan.types import BIGINT, DOUBLE, HUGEINT, VARCHAR, SqlType

BUCKETS = 4096
# The second pass keeps this many ranks on either side, for the ways in which a rank is rounded.
_SLACK = 2
# With a longer decimal fraction, its product with a count might not fit in 128 bits.
_MOST_DIGITS = 18


def can_select(call: AggregateCall) -> bool:
    """Only a median and a quantile of doubles are interpolated here."""
    fraction = call.fraction
    if fraction is None or call.descending or fraction.type.scale > _MOST_DIGITS:
        return False
    return call.name == "quantile_disc" or _as_float(fraction) == 0.5 or call.type == DOUBLE


class _Counts(NamedTuple):
    """Each row stands for `own` values of its group, which has `total`. Those and the earlier rows' are `through`."""

    rows: Node
    own: Expr
    through: Expr
    total: Expr

    def covers(self, first: Expr, last: Expr) -> Expr:
        """Whether the row has a value whose rank, from 0, lies in this range."""
        before = function("-", self.through, self.own)
        return apply("and", [compare("<=", before, last), compare(">", self.through, first)])


class Selection:
    """`node` has one call, whose values should range over `span`. The two passes are `buckets` and `narrowed`."""

    def __init__(self, node: Aggregate, span: float, numbering: Numbering) -> None:
        self._numbering, self._call = numbering, node.aggregates[0][1]
        (value,), wanted = self._call.args, self._call.filter
        value = apply("case", [wanted, value, Const(None, value.type)], value.type) if wanted else value
        rows = numbering.share(numbering.project(node.input, [*(expr for _, expr in node.keys), value]))
        bounds = self._bounds(numbering.copy(rows)[0], span)
        *keys, value = rows.output
        *bounded, low, high = bounds.output
        joined = Join("inner", rows, bounds, tuple(JoinKey(*pair, True) for pair in zip(keys, bounded, strict=True)))
        is_inside = apply("and", [compare(">=", value, low), compare("<=", value, high)])
        steps = compare("<", value, low), Call("case", (is_inside, value, Const(None, value.type)), value.type)
        self.narrowed = self._grouped(joined, (*keys, *steps), [AggregateCall("count", (value,), BIGINT)])
        self.root = self._picked(node)

    def _bounds(self, rows: Node, span: float) -> Node:
        *keys, value = rows.output
        bucket = function("floor", function("*", apply("cast", [value], DOUBLE), real(BUCKETS / span)))
        calls = [AggregateCall(name, (value,), BIGINT if name == "count" else value.type) for name in _OF_A_BUCKET]
        buckets = self.buckets = self._grouped(rows, (*keys, bucket), calls)
        *groups, number, least, greatest, count = buckets.output
        counts = self._counts(buckets, groups, count, (SortKey(number, False, False),))
        rank = self._exact_rank(counts.total)
        near = counts.covers(function("-", rank, real(_SLACK)), function("+", rank, real(_SLACK)))
        ends = [AggregateCall("min", (least,), value.type), AggregateCall("max", (greatest,), value.type)]
        return self._grouped(Filter(counts.rows, (near,)), groups, ends)

    def _picked(self, node: Aggregate) -> Node:
        call, (*groups, is_below, value, count) = self._call, self.narrowed.output
        counts = self._counts(
            self.narrowed, groups, count, (SortKey(is_below, True, False), SortKey(value, False, False))
        )
        rank = self._discrete_rank(counts.total) if call.name == "quantile_disc" else self._exact_rank(counts.total)
        places = [function(rounding, rank) for rounding in ("floor", "ceil")]
        calls = [AggregateCall("min", (value,), value.type, filter=counts.covers(place, place)) for place in places]
        calls += [AggregateCall("max", (each,), DOUBLE) for each in (counts.total, function("-", rank, places[0]))]
        picked = self._grouped(counts.rows, groups, calls)
        *keys, low, high, total, share = picked.output
        # Only a conversion to DOUBLE that disordered two values could make the first pass miss.
        is_missed = apply("or", [apply("is_null", [low]), apply("is_null", [high])])
        result = fail_if(is_missed, "A quantile lies outside its bucket.", self._between(low, high, share))
        result = Call("case", (compare(">", total, real(0)), result, Const(None, call.type)), call.type)
        return Project(picked, tuple(zip(node.output, (*keys, result), strict=True)))

    def _between(self, low: Expr, high: Expr, share: Expr) -> Expr:
        kind = self._call.type
        first, second = (apply("cast", [each], kind) for each in (low, high))
        if kind == DOUBLE:
            mixed = function(FMA, first, function("-", real(1), share), function("*", second, share))
        else:
            pair = Call("list_value", (low, high), SqlType(f"{low.type.sql}[]"))
            mixed = Call("list_aggregate", (pair, Const("quantile_cont", VARCHAR), real(0.5)), kind)
        is_exact = self._call.name == "quantile_disc"
        return first if is_exact else Call("case", (compare("=", share, real(0)), first, mixed), kind)

    def _exact_rank(self, total: Expr) -> Expr:
        assert self._call.fraction is not None
        return function("*", function("-", total, real(1)), real(_as_float(self._call.fraction)))

    def _discrete_rank(self, total: Expr) -> Expr:
        fraction = self._call.fraction
        assert fraction is not None
        above: Expr = function("floor", function("-", total, function("*", total, real(_as_float(fraction)))))
        if fraction.type.name == "DECIMAL":
            unit = 10**fraction.type.scale
            rest = Const(unit - int(fraction.value or 0), HUGEINT)
            product = Call("*", (apply("cast", [total], HUGEINT), rest), HUGEINT)
            above = apply("cast", [Call("//", (product, Const(unit, HUGEINT)), HUGEINT)], DOUBLE)
        return function("-", function("greatest", function("-", total, above), real(1)), real(1))

    def _grouped(self, rows: Node, keys: Sequence[Expr], calls: Sequence[AggregateCall]) -> Aggregate:
        column = self._numbering.column
        groups = tuple((column(key.type), key) for key in keys)
        return Aggregate(rows, groups, tuple((column(call.type), call) for call in calls))

    def _counts(self, rows: Node, keys: Sequence[Ref], count: Ref, order: tuple[SortKey, ...]) -> _Counts:
        adding, (through, total) = AggregateCall("sum", (count,), HUGEINT), map(self._numbering.column, [HUGEINT] * 2)
        running = WindowCall(adding, tuple(keys), order, "ROWS")
        whole = WindowCall(adding, tuple(keys), (), end=FrameBound("UNBOUNDED FOLLOWING"))
        window = Window(rows, ((through, running), (total, whole)))
        return _Counts(window, *(apply("cast", [each], DOUBLE) for each in (count, through, total)))


_OF_A_BUCKET = ("min", "max", "count")


def _as_float(fraction: Const) -> float:
    return float(fraction.value or 0) / 10.0**fraction.type.scale
