"""Takes an untyped NULL, which kernels cannot hold, out of a grouping's keys.

SELECT a, NULL, count(*) FROM t GROUP BY 1, 2   ->   SELECT a, NULL, count(*) FROM t GROUP BY a
"""

from __future__ import annotations

from dataclasses import replace

from massively_duck.plan.expressions import TRUE, Const
from massively_duck.plan.numbering import Numbering
from massively_duck.plan.operators import Aggregate, Node
from massively_duck.plan.traverse import extend, nodes, rewrite, select
from massively_duck.plan.types import BOOLEAN, NULL


def drop_null_keys(root: Node) -> Node:
    if not any(map(_has_a_null_key, nodes(root))):
        return root
    numbering = Numbering(root)

    def drop(node: Node) -> Node:
        if not (isinstance(node, Aggregate) and _has_a_null_key(node)):
            return node
        # With no key at all, an empty input would give a row.
        keys = tuple(key for key in node.keys if key[0].type != NULL) or ((numbering.column(BOOLEAN), TRUE),)
        nulls = [(ref, Const(None, NULL)) for ref, _ in node.keys if ref.type == NULL]
        return select(extend(replace(node, keys=keys), nulls), node.output)

    return rewrite(root, drop)


def _has_a_null_key(node: Node) -> bool:
    return isinstance(node, Aggregate) and any(ref.type == NULL for ref, _ in node.keys)
