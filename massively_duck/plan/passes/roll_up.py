"""Groups a shared subplan once, by all the keys that its uses group it by, where that leaves far fewer rows.

SELECT a, b, sum(x) FROM t GROUP BY ROLLUP (a, b)
->   SELECT a, b, sum(s) FROM (SELECT a, b, sum(x) s FROM t GROUP BY a, b) GROUP BY ROLLUP (a, b)
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from massively_duck.plan.aggregates import COUNTS, is_averaged_in_double
from massively_duck.plan.cardinality import Estimator
from massively_duck.plan.expressions import AggregateCall, Const, Expr, Ref, substitute
from massively_duck.plan.logic import call
from massively_duck.plan.numbering import Numbering
from massively_duck.plan.operators import Aggregate, Node, Project, Shared
from massively_duck.plan.statistics import Statistics
from massively_duck.plan.traverse import nodes, rewrite
from massively_duck.plan.types import BIGINT, HUGEINT, exact_sum_type

# Each use then reads this many times fewer rows, which must repay one more grouping.
_LEAST_REDUCTION = 4


def roll_up(root: Node, statistics: Statistics) -> Node:
    found = list(nodes(root))
    uses = Counter(node.id for node in found if isinstance(node, Shared))
    groupings: defaultdict[int, list[Aggregate]] = defaultdict(list)
    for node in found if uses else ():
        if isinstance(node, Aggregate) and isinstance(node.input, Shared):
            groupings[node.input.id].append(_over_input(node, node.input))
    estimator, numbering = Estimator(statistics), Numbering(root)
    finest = {
        number: _Finest(each, numbering)
        for number, each in groupings.items()
        if len(each) == uses[number] > 1 and _pays(each, estimator)
    }

    def regroup(node: Node) -> Node:
        if isinstance(node, Aggregate) and isinstance(node.input, Shared) and node.input.id in finest:
            return finest[node.input.id].coarsened(_over_input(node, node.input))
        return node

    return rewrite(root, regroup) if finest else root


class _Finest:
    """The one grouping from which several others of the same rows can be computed."""

    def __init__(self, groupings: Sequence[Aggregate], numbering: Numbering) -> None:
        calls = (part for each in groupings for _, aggregate in each.aggregates for part in _parts(aggregate))
        self._keys = {expr: numbering.column(expr.type) for expr in _keys(groupings)}
        self._calls = {part: numbering.column(part.type) for part in dict.fromkeys(calls)}
        self._numbering, self._id = numbering, numbering.next_id()

    def coarsened(self, grouping: Aggregate) -> Node:
        keys = tuple((ref, expr) for expr, ref in self._keys.items())
        groups = Aggregate(grouping.input, keys, tuple((ref, part) for part, ref in self._calls.items()))
        use = Shared(groups, self._id, self._numbering.like(groups.output))
        renamed = dict(zip(groups.output, use.columns, strict=True))
        results: list[tuple[Ref, Expr]] = [(ref, ref) for ref, _ in grouping.keys]
        merged = []
        for ref, aggregate in grouping.aggregates:
            parts = tuple(renamed[self._calls[part]] for part in _parts(aggregate))
            if aggregate.name in COUNTS:
                total = self._numbering.column(HUGEINT)
                merged.append((total, AggregateCall("sum", parts, HUGEINT)))
                results.append((ref, call("coalesce", [call("cast", [total], ref.type), Const(0, ref.type)], ref.type)))
            else:
                name = "avg_of_sums" if aggregate.name == "avg" else aggregate.name
                merged.append((ref, AggregateCall(name, parts, aggregate.type)))
                results.append((ref, ref))
        coarse_keys = tuple((ref, renamed[self._keys[expr]]) for ref, expr in grouping.keys)
        return Project(Aggregate(use, coarse_keys, tuple(merged)), tuple(results))


def _over_input(grouping: Aggregate, use: Shared) -> Aggregate:
    """The grouping of the shared subplan itself, whose columns all uses have in common."""
    renamed = dict(zip(use.columns, use.input.output, strict=True))

    def direct(aggregate: AggregateCall) -> AggregateCall:
        condition = None if aggregate.filter is None else substitute(aggregate.filter, renamed)
        return replace(aggregate, args=tuple(substitute(arg, renamed) for arg in aggregate.args), filter=condition)

    keys = tuple((ref, substitute(expr, renamed)) for ref, expr in grouping.keys)
    return Aggregate(use.input, keys, tuple((ref, direct(aggregate)) for ref, aggregate in grouping.aggregates))


def _keys(groupings: Sequence[Aggregate]) -> list[Expr]:
    return list(dict.fromkeys(expr for each in groupings for _, expr in each.keys))


def _pays(groupings: Sequence[Aggregate], estimator: Estimator) -> bool:
    source, keys = groupings[0].input, _keys(groupings)
    if not keys or not all(_parts(aggregate) for each in groupings for _, aggregate in each.aggregates):
        return False
    return estimator.distinct(source, keys) * _LEAST_REDUCTION <= estimator.rows(source)


def _parts(aggregate: AggregateCall) -> tuple[AggregateCall, ...]:
    """The calls whose results for parts of a group give exactly its own. Empty if there are none."""
    if aggregate.distinct or aggregate.order:
        return ()
    name, kind = aggregate.name, aggregate.args[0].type if aggregate.args else BIGINT
    if name in ("count", "count_star", "min", "max") or (name == "sum" and kind.is_exact_number):
        return (aggregate,)
    if name != "avg" or not kind.is_exact_number or is_averaged_in_double(kind):
        return ()
    parts = ("sum", exact_sum_type(kind)), ("count", BIGINT)
    return tuple(AggregateCall(name, aggregate.args, result, filter=aggregate.filter) for name, result in parts)
