"""Splits an aggregate into a partial one for each partition, and a final one that merges their results.

SELECT k, count(*), max(x) FROM t GROUP BY k
->   SELECT k, sum(n), max(m) FROM (SELECT k, count(*) n, max(x) m FROM <a partition of t> GROUP BY k) GROUP BY k
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from massively_duck.cluster.planning import moments
from massively_duck.cluster.planning.partials import Partials, both, compare, fail_if, function, present, real
from massively_duck.cluster.planning.stages import MEAN
from massively_duck.plan.aggregates import (
    CANCELLED_SHARE,
    CANCELLED_SHARE_OF_A_GROUP,
    IDEMPOTENT,
    PICKS,
    average_precision,
    picking_order,
)
from massively_duck.plan.expressions import AggregateCall, Call, Const, Expr
from massively_duck.plan.logic import call as apply
from massively_duck.plan.types import BIGINT, BOOLEAN, DOUBLE, HUGEINT, exact_sum_type

Merge = Callable[[Partials, AggregateCall], Expr]

# Billions of terms that are no larger than this cannot overflow, in whichever order they are added.
_SAFE_TERM = 1e298

IGNORE_REPEATS = PICKS | IDEMPOTENT


def merge_of(call: AggregateCall, repeats_lie_together: bool = False) -> Merge | None:
    """None if the call needs all of a group's rows in one place. Distinct counts add up if no value is in two."""
    if repeats_lie_together and call.name == "count":
        return _count
    if call.distinct or (call.name == "avg" and not (call.args[0].type.is_exact_number or call.args[0].type.is_float)):
        return None
    return _MERGES.get(call.name)


def _with_itself(partials: Partials, call: AggregateCall) -> Expr:
    return partials.final(call.name, partials.partial(call), call.type)


def _count(partials: Partials, call: AggregateCall) -> Expr:
    total = partials.final("sum", partials.partial(call), HUGEINT)
    return apply("coalesce", [apply("cast", [total], BIGINT), Const(0, BIGINT)], BIGINT)


def _sum(partials: Partials, call: AggregateCall) -> Expr:
    total = partials.final("sum", partials.partial(call), call.type)
    if not (call.type.is_float and call.may_cancel):
        return total
    return fail_if(_has_cancelled(partials, call, total), "The terms of a sum of floats cancel.", total)


def _has_cancelled(partials: Partials, call: AggregateCall, total: Expr) -> Expr:
    """The test that kernels make within a partition, for terms that cancel between partitions."""
    term = apply("cast", call.args, DOUBLE)

    def extreme(name: str, value: Expr, wanted: Expr | None) -> Expr:
        return _with_itself(partials, AggregateCall(name, (value,), DOUBLE, filter=both(call.filter, wanted)))

    is_finite = Call("isfinite", (term,), BOOLEAN)
    opposed = function("least", extreme("max", term, is_finite), function("-", extreme("min", term, is_finite)))
    bound = function("*", opposed, real(CANCELLED_SHARE_OF_A_GROUP if partials.has_keys else CANCELLED_SHARE))
    is_dwarfed = [compare("<", function("abs", total), bound)]
    if partials.has_keys:
        is_dwarfed.append(compare("<", extreme("min", function("abs", term), compare("<>", term, real(0))), bound))
    return apply("or", [apply("and", is_dwarfed), compare(">", opposed, real(_SAFE_TERM))])


def _average(partials: Partials, call: AggregateCall) -> Expr:
    kind = call.args[0].type
    count = _count(partials, replace(call, name="count", type=BIGINT, may_cancel=True))
    if kind.is_float:
        divisor = Call("case", (compare(">", count, Const(0, BIGINT)), apply("cast", [count], DOUBLE), real(1)), DOUBLE)
        return function("/", _sum(partials, replace(call, name="sum")), divisor)
    total = _sum(partials, replace(call, name="sum", type=exact_sum_type(kind)))
    return Call(MEAN, (total, count, Const(int(average_precision(kind) is np.longdouble), BOOLEAN)), DOUBLE)


def _pick(partials: Partials, call: AggregateCall) -> Expr:
    """Each partition gives its best row's value and rank."""
    may_be_null = 2 if call.name.endswith("_nulls_last") else call.name.endswith("_null") or call.name in _ENDS
    wanted, order = both(call.filter, *map(present, call.args[may_be_null:])), picking_order(call)

    def of_best(value: Expr) -> Expr:
        name = "first" if order else "any_value"
        return partials.partial(AggregateCall(name, (value,), value.type, filter=wanted, order=order))

    if not order:
        return partials.final("any_value", of_best(call.args[0]), call.type)
    found = compare(">", partials.partial(AggregateCall("count_star", (), BIGINT, filter=wanted)), Const(0, BIGINT))
    ranks = tuple(replace(key, expr=of_best(key.expr)) for key in order)
    return partials.merged(AggregateCall("first", (of_best(call.args[0]),), call.type, filter=found, order=ranks))


_ENDS = ("first", "last")
_MERGES: dict[str, Merge] = {
    **dict.fromkeys(("min", "max", "bool_and", "bool_or", "bit_and", "bit_or", "bit_xor"), _with_itself),
    **dict.fromkeys(("count_star", "count", "count_tuples", "regr_count"), _count),
    **dict.fromkeys(("sum", "count_if"), _sum),
    "avg": _average,
    **dict.fromkeys(PICKS, _pick),
    **dict.fromkeys(moments.FORMULAS, moments.merge),
}
