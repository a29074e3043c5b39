"""Where a plan's values come from."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

from massively_duck.plan.derived import column_label
from massively_duck.plan.expressions import Expr, Ref, refs
from massively_duck.plan.names import TableName
from massively_duck.plan.operators import Aggregate, Node, Project, Scan, Shared, Union, Window
from massively_duck.plan.traverse import nodes, operands


def sources_of(root: Node, exprs: Iterable[Expr]) -> tuple[set[tuple[TableName, str]], list[Expr]]:
    """The stored columns that these expressions are computed from, and every expression on the way."""
    stored: dict[Ref, tuple[TableName, str]] = {}
    definitions = defaultdict(list)
    for node in nodes(root):
        stored |= {ref: (node.table, name) for ref, name in node.columns} if isinstance(node, Scan) else {}
        for ref, expr in _definitions(node):
            definitions[ref].append(expr)
    reached, passed = set[Ref](), list(exprs)
    for expr in passed:
        for ref in refs(expr) - reached:
            reached.add(ref)
            passed += definitions[ref]
    return {stored[ref] for ref in reached if ref in stored}, passed


def column_names(root: Node, expr: Expr) -> list[str]:
    return sorted({column_label(name) for _, name in sources_of(root, [expr])[0]})


def _definitions(node: Node) -> Iterator[tuple[Ref, Expr]]:
    """Each column that the node defines, with each expression that its values come from."""
    match node:
        case Project():
            yield from node.columns
        case Aggregate():
            yield from node.keys
            yield from ((ref, operand) for ref, call in node.aggregates for operand in operands(call))
        case Window():
            yield from ((ref, operand) for ref, call in node.calls for operand in operands(call.function))
        case Union() | Shared():
            for branch in node.inputs:
                yield from zip(node.columns, branch.output, strict=True)
