"""New column ids, and copies of subplans under new ids."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from massively_duck.plan.expressions import Expr, Ref, substitute
from massively_duck.plan.operators import AsofJoin, Join, Node, Project, Shared, Unary, Union
from massively_duck.plan.traverse import map_expressions, nodes
from massively_duck.plan.types import SqlType


class Numbering:
    """Hands out ids that `root` does not use, for columns and for shared subplans."""

    def __init__(self, root: Node | None = None) -> None:
        self._root = root
        self._last = 0

    def next_id(self) -> int:
        if self._root is not None:  # Most passes never ask, so the plan is searched only now.
            found = list(nodes(self._root))
            columns = [ref.id for node in found for ref in node.output]
            self._last = max([0, *columns, *[node.id for node in found if isinstance(node, Shared)]])
            self._root = None
        self._last += 1
        return self._last

    def column(self, sql_type: SqlType) -> Ref:
        return Ref(self.next_id(), sql_type)

    def like(self, exprs: Sequence[Expr]) -> tuple[Ref, ...]:
        return tuple(self.column(expr.type) for expr in exprs)

    def project(self, node: Node, exprs: Sequence[Expr]) -> Project:
        """Just these expressions, as new columns."""
        return Project(node, tuple(zip(self.like(exprs), exprs, strict=True)))

    def share(self, node: Node) -> Shared:
        """A use of `node` with `node`'s own columns, so that it can take its place. `copy` gives further uses."""
        if isinstance(node, Shared):
            return node
        return Shared(self.copy(node)[0], self.next_id(), node.output)

    def copy(self, root: Node, chosen: Mapping[Ref, Ref] | None = None) -> tuple[Node, dict[Ref, Ref]]:
        """The same subplan with new columns, and the new column for each old one. Shared inputs stay shared."""
        renamed = dict(chosen or {})
        return self._copy(root, renamed), renamed

    def _copy(self, node: Node, renamed: dict[Ref, Ref]) -> Node:
        for ref in node.output:
            if ref not in renamed:
                renamed[ref] = self.column(ref.type)
        if isinstance(node, Unary) and not isinstance(node, Shared):
            node = replace(node, input=self._copy(node.input, renamed))
        elif isinstance(node, Join | AsofJoin):
            node = replace(node, left=self._copy(node.left, renamed), right=self._copy(node.right, renamed))
        elif isinstance(node, Union):
            node = replace(node, branches=tuple([self._copy(branch, renamed) for branch in node.branches]))
        return map_expressions(node, lambda expr: substitute(expr, renamed))

    def inline(self, use: Shared) -> Node:
        """A private copy of a shared subplan, with the use's columns."""
        return self.copy(use.input, dict(zip(use.input.output, use.columns, strict=True)))[0]
