"""ORDER BY with LIMIT, as operators that kernels have."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from massively_duck.plan.expressions import Call, Const, Parameter, SortKey, substitute
from massively_duck.plan.logic import call
from massively_duck.plan.numbering import Numbering
from massively_duck.plan.operators import Node, Project, TopK, TopPerGroup
from massively_duck.plan.remainder import Limit, Sort
from massively_duck.plan.traverse import filtered, select, with_inputs
from massively_duck.plan.types import BIGINT

# The sum of a limit and an offset, and at least one.
RowsWanted = Callable[[int | Parameter, int | Parameter], int | Parameter]


def limited_rows(limit: Limit) -> tuple[Node, tuple[SortKey, ...]]:
    """The node under the limit's projections and sort, and that sort's order in the node's columns."""
    node, order = limit.input, tuple[SortKey, ...]()
    while isinstance(node, Project) or (isinstance(node, Sort) and not order):
        if isinstance(node, Sort):
            order = node.order
        else:
            defined = dict(node.columns)
            order = tuple(replace(key, expr=substitute(key.expr, defined)) for key in order)
        node = node.input
    return node, tuple(key for key in order if not isinstance(key.expr, Const | Parameter))


def with_rows(node: Node, old: Node, new: Node) -> Node:
    """A chain of operators over `new` in place of `old`."""
    return new if node is old else with_inputs(node, [with_rows(node.inputs[0], old, new)])


def is_top_n(node: Node) -> bool:
    return isinstance(node, Limit) and bool(node.count) and bool(limited_rows(node)[1])


def as_ranks(limit: Limit, rows_wanted: RowsWanted, numbering: Numbering) -> Node:
    """The rows of a top-n, in no order."""
    (rows, order), rank = limited_rows(limit), numbering.column(BIGINT)
    count, offset = limit.count, limit.offset
    assert count is not None
    last = rows_wanted(count, offset)
    top = TopPerGroup(TopK(rows, order, last), "row_number", (), order, last, rank)
    skipped = Const(offset, BIGINT) if isinstance(offset, int) else offset
    conditions = [call(">", [rank, skipped])] if offset else []
    if isinstance(count, Parameter):  # It may turn out to be 0.
        conditions.append(call("<=", [Call("-", (rank, skipped), BIGINT), count]))
    wanted = select(filtered(top, conditions), rows.output)

    def unsorted(node: Node) -> Node:
        if node is rows:
            return wanted
        return unsorted(node.input) if isinstance(node, Sort) else with_inputs(node, [unsorted(node.inputs[0])])

    return unsorted(limit.input)
