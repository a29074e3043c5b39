"""Stops sharing what is used once, or is as cheap to scan again as to keep.

WITH c AS (FROM t WHERE a > 1) FROM c, c   ->   FROM (FROM t WHERE a > 1), (FROM t WHERE a > 1)
"""

from __future__ import annotations

from collections import Counter

from massively_duck.plan.numbering import Numbering
from massively_duck.plan.operators import Filter, Node, Project, Scan, Shared
from massively_duck.plan.traverse import Descent, nodes

# Chains of CTEs that each read the one before must not be copied without end.
_LONGEST_COPY = 8


def inline_shared(root: Node) -> Node:
    uses = Counter(node.id for node in nodes(root) if isinstance(node, Shared))
    return _Inlining(root, uses).visit(root) if uses else root


class _Inlining(Descent):
    def __init__(self, root: Node, uses: Counter[int]) -> None:
        super().__init__()
        self._uses, self._numbering = uses, Numbering(root)

    def visit(self, node: Node) -> Node:
        # From the top down, since a copy stops at shared inputs: a chain of CTEs is then copied once in all.
        while isinstance(node, Shared) and self._uses[node.id] == 1:
            node = self._numbering.inline(node)
        node = self.descend(node)
        return self._numbering.inline(node) if isinstance(node, Shared) and _is_plain_scan(node.input) else node


def _is_plain_scan(node: Node) -> bool:
    for _ in range(_LONGEST_COPY):
        if isinstance(node, Filter | Project):
            node = node.input
    return isinstance(node, Scan)
