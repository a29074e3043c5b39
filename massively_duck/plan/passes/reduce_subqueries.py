"""Has an aggregated subquery skip the groups that no row will look up.

FROM p JOIN (SELECT k, avg(v) FROM big GROUP BY k) USING (k) WHERE p.rare
->   FROM p JOIN (SELECT k, avg(v) FROM big SEMI JOIN (FROM p WHERE rare) USING (k) GROUP BY k) ...
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from massively_duck.plan.cardinality import Estimator
from massively_duck.plan.expressions import Expr, Ref, refs, substitute
from massively_duck.plan.numbering import Numbering
from massively_duck.plan.operators import Aggregate, Filter, Join, JoinKey, Node, Project, Scan
from massively_duck.plan.statistics import Statistics
from massively_duck.plan.traverse import nodes, rewrite

# Judgement, not measurement: the filter is computed a second time, so it must be cheap and remove most rows.
_LARGEST_SHARE_KEPT = 1 / 4
_LARGEST_RELATIVE_SCAN = 1 / 2


def reduce_subqueries(root: Node, statistics: Statistics) -> Node:
    numbering, estimator = Numbering(root), Estimator(statistics)

    def reduce(node: Node) -> Node:
        if not isinstance(node, Join):
            return node
        options = []
        for key in node.keys:
            if grouped := _grouped_by(node.right, key.right):
                aggregate, value = grouped
                for source, column in _sources(node.left, key.left):
                    test = Join("semi", aggregate.input, source, (JoinKey(value, column, key.nulls_equal),))
                    scanned = sum(estimator.rows(scan) for scan in nodes(source) if isinstance(scan, Scan))
                    is_cheap = scanned <= _LARGEST_RELATIVE_SCAN * estimator.driving_rows(aggregate.input)
                    if is_cheap and estimator.survival(test) <= _LARGEST_SHARE_KEPT:
                        options.append((scanned, aggregate, test))
        if not options:
            return node
        _, aggregate, test = min(options, key=lambda option: option[0])
        source, renamed = numbering.copy(test.right)
        keys = tuple(replace(key, right=substitute(key.right, renamed)) for key in test.keys)
        reduced = replace(aggregate, input=replace(test, right=source, keys=keys))
        return replace(node, right=rewrite(node.right, lambda each: reduced if each is aggregate else each))

    return rewrite(root, reduce)


def _grouped_by(node: Node, column: Expr) -> tuple[Aggregate, Expr] | None:
    """The aggregate of which this column is a key, and that key's definition."""
    if not isinstance(column, Ref):
        return None
    if isinstance(node, Aggregate) and column in dict(node.keys):
        return node, dict(node.keys)[column]
    if isinstance(node, Project):
        return _grouped_by(node.input, dict(node.columns)[column])
    return _grouped_by(node.input, column) if isinstance(node, Filter) else None


def _sources(probe: Node, value: Expr) -> Iterator[tuple[Node, Expr]]:
    """Subplans, each with an expression that takes every value which `value` does in `probe`."""
    if not refs(value).issubset(probe.output):
        return
    if all(isinstance(node, Scan | Filter | Project | Join) for node in nodes(probe)):  # The same rows every time.
        yield probe, value
    if isinstance(probe, Join):
        yield from _sources(probe.left, value)
        if probe.kind == "inner":
            yield from _sources(probe.right, value)
        for key in probe.keys if probe.kind in ("inner", "semi") else ():
            if key.left == value:
                yield from _sources(probe.right, key.right)
