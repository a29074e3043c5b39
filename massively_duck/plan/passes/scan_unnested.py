"""Moves each UNNEST down to the scan that its lists come from, which then reads a table with a row for each element.

FROM (FROM t WHERE p) JOIN u ON c, unnest(t.l)   ->   FROM (FROM t_by_l WHERE p) JOIN u ON c
"""

from __future__ import annotations

from collections.abc import Callable

from massively_duck.plan.derivable import Circumstances, element_column, is_derivable
from massively_duck.plan.derived import UnnestedTable
from massively_duck.plan.expressions import Call, Expr, Ref, refs, substitute, walk
from massively_duck.plan.numbering import Numbering
from massively_duck.plan.operators import (
    Aggregate,
    Filter,
    Join,
    Node,
    Project,
    Scan,
    Shared,
    TopPerGroup,
    Union,
    Window,
)
from massively_duck.plan.remainder import Limit, Unnest
from massively_duck.plan.traverse import contains, rewrite, select, with_inputs

_Lists = tuple[tuple[Ref, Expr], ...]

# These make lists of any length, so the rows that a query leaves out may have far more elements than it meets.
_GENERATORS = ("range", "generate_series", "repeat", "list_resize", "array_resize")


def scan_unnested(
    root: Node, numbering: Numbering, given: Circumstances, require_constant: Callable[[Expr], None]
) -> Node:
    """An UNNEST that cannot reach a scan stays."""

    def push(node: Node, lists: _Lists, is_filtered: bool = False) -> Node | None:
        read = refs(*(listed for _, listed in lists))
        match node:
            case Scan() if all(is_derivable(listed, given) for _, listed in lists):
                if is_filtered and any(_generates(listed) for _, listed in lists):
                    return None
                for _, listed in lists:
                    require_constant(listed)
                names = dict(node.columns)
                added = tuple(
                    (ref, element_column(listed, ref.type, names, given, node.table)) for ref, listed in lists
                )
                table = UnnestedTable.of(node.table, tuple(dict.fromkeys(name for _, name in added)))
                return Scan(table, node.columns + added)
            case Project():
                defined = dict(node.columns)
                below = push(
                    node.input, tuple((ref, substitute(listed, defined)) for ref, listed in lists), is_filtered
                )
                return below and Project(below, node.columns + tuple((ref, ref) for ref, _ in lists))
            case Filter() | Join():
                for side, child in enumerate(node.inputs):
                    keeps_rows = not side or (isinstance(node, Join) and node.kind == "inner")
                    if keeps_rows and read <= child.output_set and (below := push(child, lists, True)):
                        return with_inputs(node, [*node.inputs[:side], below, *node.inputs[side + 1 :]])
            case Shared() if not contains(node, (Aggregate, TopPerGroup, Window, Limit)):
                return push(numbering.inline(node), lists, is_filtered)
            case Union():
                branches = []
                for branch in node.branches:
                    renamed = dict(zip(node.columns, branch.output, strict=True))
                    own = tuple((numbering.column(ref.type), substitute(listed, renamed)) for ref, listed in lists)
                    if (below := push(branch, own, is_filtered)) is None:
                        return None
                    branches.append(select(below, (*branch.output, *(ref for ref, _ in own))))
                return Union(tuple(branches), (*node.columns, *(ref for ref, _ in lists)))
        return None

    return rewrite(root, lambda node: (isinstance(node, Unnest) and push(node.input, node.lists)) or node)


def _generates(listed: Expr) -> bool:
    return any(isinstance(part, Call) and part.name in _GENERATORS for part in walk(listed))
