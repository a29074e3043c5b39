"""Takes an untyped NULL, which kernels cannot hold, out of a grouping's keys.

SELECT a, NULL, count(*) FROM t GROUP BY 1, 2   ->   SELECT a, NULL, count(*) FROM t GROUP BY a
"""

from __future__ import annotations

from dataclasses import replace

from massively_duck.plan.expressions import TRUE, Const
from massively_duck.plan.logic import call
from massively_duck.plan.numbering import Numbering
from massively_duck.plan.operators import Aggregate, Node, Scan
from massively_duck.plan.traverse import extend, nodes, rewrite, select
from massively_duck.plan.types import BOOLEAN, NULL


def drop_null_keys(root: Node) -> Node:
    if not any(map(_has_a_null_key, nodes(root))):
        return root
    numbering = Numbering(root)
    # A glob's column has this type if its first file's has. It must still be read, to fail on a later file's values.
    scans_nulls = any(ref.type == NULL for node in nodes(root) if isinstance(node, Scan) for ref in node.output)

    def drop(node: Node) -> Node:
        if not (isinstance(node, Aggregate) and _has_a_null_key(node)):
            return node
        keys = [key for key in node.keys if key[0].type != NULL]
        if scans_nulls:
            keys += [(numbering.column(BOOLEAN), call("is_null", [key])) for ref, key in node.keys if ref.type == NULL]
        # With no key at all, an empty input would give a row.
        keys = keys or [(numbering.column(BOOLEAN), TRUE)]
        nulls = [(ref, Const(None, NULL)) for ref, _ in node.keys if ref.type == NULL]
        return select(extend(replace(node, keys=tuple(keys)), nulls), node.output)

    return rewrite(root, drop)


def _has_a_null_key(node: Node) -> bool:
    return isinstance(node, Aggregate) and any(ref.type == NULL for ref, _ in node.keys)
