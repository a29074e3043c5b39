"""Rewrites an aggregate whose calls do not merge as a join of aggregates whose calls do.

SELECT k, count(DISTINCT x), sum(y) FROM t GROUP BY k
->   (SELECT k, count(x) FROM (SELECT DISTINCT k, x FROM t) GROUP BY k)
     JOIN (SELECT k, sum(y) FROM t GROUP BY k) USING (k)
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import replace

from massively_duck.cluster.planning.merging import merge_of
from massively_duck.plan.expressions import AggregateCall, Call, Const, Ref
from massively_duck.plan.numbering import Numbering
from massively_duck.plan.operators import Aggregate, Join, JoinKey, Node, Project
from massively_duck.plan.traverse import operands, select
from massively_duck.plan.types import BIGINT, HUGEINT, SqlType

WORD_BITS = 64
_WORD = SqlType("UBIGINT")

Rewrite = Callable[[Aggregate], Node]


def by_families(node: Aggregate, numbering: Numbering, of_quantile: Rewrite, of_distinct: Rewrite) -> Node:
    """DISTINCT calls with the same operands are a family, each quantile is one, and so are all calls that merge."""
    families: dict[Hashable, list[tuple[Ref, AggregateCall]]] = {}
    for ref, call in node.aggregates:
        family = operands(replace(call, order=())) if call.distinct else None if merge_of(call) else ref
        families.setdefault(family, []).append((ref, call))
    rows = numbering.share(node.input) if len(families) > 1 else node.input

    def rewritten(part: Node) -> Node:
        assert isinstance(part, Aggregate)
        call = part.aggregates[0][1]
        return of_distinct(part) if call.distinct else part if merge_of(call) else of_quantile(part)

    first, *others = (Aggregate(rows, node.keys, tuple(calls)) for calls in families.values())
    joined = rewritten(first)
    for other in others:
        part, renamed = numbering.copy(other, {ref: ref for ref, _ in other.aggregates})
        keys = tuple(JoinKey(key, renamed[key], nulls_equal=True) for key, _ in node.keys)
        joined = Join("inner", joined, rewritten(part), keys)
    return select(joined, node.output)


def in_bitmaps(node: Aggregate, numbering: Numbering) -> tuple[Node, Aggregate]:
    """For counts of one distinct integer. It returns the inner aggregate too.

    SELECT k, sum(bit_count(bits)) FROM (SELECT k, bit_or(1 << (x & 63)) bits FROM t GROUP BY k, x >> 6) GROUP BY k
    """
    call = node.aggregates[0][1]
    (value,), column = call.args, numbering.column
    word = Call(">>", (value, Const(WORD_BITS.bit_length() - 1, value.type)), value.type)
    place = Call("cast", (Call("&", (value, Const(WORD_BITS - 1, value.type)), value.type),), _WORD)
    bits = AggregateCall("bit_or", (Call("<<", (Const(1, _WORD), place), _WORD),), _WORD, filter=call.filter)
    inner = tuple((column(expr.type), expr) for expr in (*(expr for _, expr in node.keys), word))
    words = Aggregate(node.input, inner, ((column(_WORD), bits),))
    keys = tuple((ref, key) for (ref, _), (key, _) in zip(node.keys, inner, strict=False))
    ones = AggregateCall("sum", (Call("bit_count", (words.output[-1],), SqlType("SMALLINT")),), HUGEINT)
    totals = Aggregate(words, keys, ((column(HUGEINT), ones),))
    count = Call("coalesce", (Call("cast", (totals.output[-1],), BIGINT), Const(0, BIGINT)), BIGINT)
    return Project(totals, (*((ref, ref) for ref, _ in keys), *((ref, count) for ref, _ in node.aggregates))), words


def of_distinct_rows(node: Aggregate, numbering: Numbering) -> Node:
    """The filter is a key too, so that a group stays though none of its rows pass."""
    exprs = (*(expr for _, expr in node.keys), *operands(replace(node.aggregates[0][1], order=())))
    columns = {expr: numbering.column(expr.type) for expr in dict.fromkeys(exprs)}

    def over_columns(call: AggregateCall) -> AggregateCall:
        wanted = call.filter and columns[call.filter]
        if call.name == "count_tuples":
            return AggregateCall("count_star", (), call.type, filter=wanted)
        return replace(call, args=tuple(columns[arg] for arg in call.args), distinct=False, filter=wanted, order=())

    distinct = Aggregate(node.input, tuple((ref, expr) for expr, ref in columns.items()), ())
    keys = tuple((ref, columns[expr]) for ref, expr in node.keys)
    return Aggregate(distinct, keys, tuple((ref, over_columns(call)) for ref, call in node.aggregates))
