"""Puts the results of one-row fragments side by side, where the remainder would have DuckDB join them.

    FROM (SELECT count(*) FROM a), (SELECT max(x) FROM b)   ->   one result of two columns

Each such join costs DuckDB about a third of a millisecond, and without them there is often no statement left to run.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from massively_duck.plan.expressions import Expr, Ref
from massively_duck.plan.opaque import has_opaque_calls
from massively_duck.plan.operators import Join, Node, Project
from massively_duck.plan.properties import has_one_row
from massively_duck.plan.query import Fragment, QueryPlan
from massively_duck.plan.remainder import FragmentResult
from massively_duck.plan.traverse import nodes, rewrite


@dataclass(frozen=True, slots=True)
class SingleRows:
    """`plan` reads the results that `apply` gives. Each is made of those of the fragments in its entry of `groups`."""

    plan: QueryPlan
    groups: tuple[tuple[int, ...], ...]

    @classmethod
    def of(cls, plan: QueryPlan) -> SingleRows | None:
        """None if no two results can be put together."""
        single = {index for index, fragment in enumerate(plan.fragments) if has_one_row(fragment.root)}
        if len(single) < 2:
            return None
        merging = _Merging(len(plan.fragments), single)
        merged = rewrite(plan.remainder, merging.rule)
        if len(merging.groups) == len(plan.fragments):
            return None
        found = {node.index: node for node in nodes(merged) if isinstance(node, FragmentResult)}
        results = {old: replace(node, index=new) for new, (old, node) in enumerate(found.items())}
        remainder = rewrite(merged, lambda node: results[node.index] if isinstance(node, FragmentResult) else node)
        fragments = tuple(Fragment(rows, {}) for rows in results.values())
        return cls(replace(plan, fragments=fragments, remainder=remainder), tuple(merging.groups[old] for old in found))

    def apply(self, tables: Sequence[pa.Table]) -> list[pa.Table]:
        merged = ([column for index in group for column in tables[index].columns] for group in self.groups)
        return [pa.Table.from_arrays(each, [f"c{place}" for place in range(len(each))]) for each in merged]


class _Merging:
    def __init__(self, fragments: int, single: set[int]) -> None:
        self.groups: list[tuple[int, ...]] = [(index,) for index in range(fragments)]  # By a result's index.
        self._single = single

    def rule(self, node: Node) -> Node:
        if not (isinstance(node, Join) and _is_product(node) and self._is_single(node.right)):
            return node
        left = node.left
        if self._is_single(left):
            return self._side_by_side(left, node.right)
        if isinstance(left, Join) and _is_product(left) and self._is_single(left.right):
            return replace(left, right=self._side_by_side(left.right, node.right))
        return node

    def _is_single(self, node: Node) -> bool:
        while isinstance(node, Project) and not has_opaque_calls(node):
            node = node.input
        return isinstance(node, FragmentResult) and node.index in self._single

    def _side_by_side(self, left: Node, right: Node) -> Node:
        if isinstance(left, FragmentResult) and isinstance(right, FragmentResult):
            self._single.add(len(self.groups))
            self.groups.append(self.groups[left.index] + self.groups[right.index])
            return FragmentResult(left.columns + right.columns, len(self.groups) - 1)
        (left_input, left_columns), (right_input, right_columns) = _as_projection(left), _as_projection(right)
        return Project(self._side_by_side(left_input, right_input), left_columns + right_columns)


def _is_product(join: Join) -> bool:
    return join.kind == "inner" and not join.keys and not join.residual


def _as_projection(node: Node) -> tuple[Node, tuple[tuple[Ref, Expr], ...]]:
    return (node.input, node.columns) if isinstance(node, Project) else (node, tuple((ref, ref) for ref in node.output))
