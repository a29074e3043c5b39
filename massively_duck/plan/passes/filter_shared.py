"""Filters a shared subplan by what all its uses demand of one of its columns. `push_filters` then takes that down.

WITH c AS (...) FROM c a, c b WHERE a.year = 1 AND b.year = 2   ->   WITH c AS (... WHERE year = 1 OR year = 2) ...
"""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import replace

from massively_duck.plan.expressions import Expr, Ref, refs, substitute
from massively_duck.plan.logic import call, can_raise
from massively_duck.plan.operators import Filter, Node, Shared
from massively_duck.plan.traverse import filtered, nodes, rewrite


def filter_shared(root: Node) -> Node:
    found = list(nodes(root))
    uses = Counter(node.id for node in found if isinstance(node, Shared))
    demands: defaultdict[tuple[int, int], list[Expr]] = defaultdict(list)  # By the subplan and the column's position.
    for node in found:
        if isinstance(node, Filter) and isinstance(use := node.input, Shared):
            for position, (ref, source) in enumerate(zip(use.columns, use.input.output, strict=True)):
                if own := _tests_of(ref, node):
                    demands[use.id, position].append(substitute(call("and", own), {ref: source}))
    implied: defaultdict[int, list[Expr]] = defaultdict(list)
    for (number, _), arms in demands.items():
        if len(arms) == uses[number]:
            implied[number].append(call("or", arms))

    def narrow(node: Node) -> Node:
        if isinstance(node, Shared) and node.id in implied:
            return replace(node, input=filtered(node.input, implied[node.id]))
        return node

    return rewrite(root, narrow) if implied else root


def _tests_of(column: Ref, node: Filter) -> list[Expr]:
    return [each for each in node.predicates if refs(each) == {column} and not can_raise(each)]
