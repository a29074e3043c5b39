"""Where DuckDB gives rows in a set order, and where a query can tell."""

from __future__ import annotations

from massively_duck.plan.aggregates import needs_an_order
from massively_duck.plan.operators import Aggregate, Filter, Join, Leaf, Node, Project, Scan, Shared, Union, Window
from massively_duck.plan.properties import has_one_row
from massively_duck.plan.remainder import Limit, Sort, Unnest


def has_set_order(node: Node, *, by_sorting: bool = False) -> bool:
    """Whether its rows come as they were sorted or, unless `by_sorting`, as they are stored."""
    match node:
        case Sort():
            return True
        case Scan() | Leaf():
            return not by_sorting
        case Window() if any(call.partition or call.order for _, call in node.calls):
            return False
        case Filter() | Project() | Limit() | Shared() | Unnest() | Union() | Window():
            return all(has_set_order(child, by_sorting=by_sorting) for child in node.inputs)
        case Join() if has_one_row(node.right):  # A scalar subquery.
            return has_set_order(node.left, by_sorting=True)
    return False


def read_in_order(root: Node) -> set[int]:
    """The `id` of each node whose order of rows may show in the query's result."""
    found, seen, pending = set[int](), set[tuple[int, bool]](), [(root, True)]
    for node, shows in pending:
        if (id(node), shows) not in seen:
            seen.add((id(node), shows))
            found.update([id(node)] * shows)
            pending += ((child, _input_order_shows(node, shows)) for child in node.inputs)
    return found


def _input_order_shows(node: Node, own_shows: bool) -> bool:
    match node:
        case Sort():
            return False
        case Limit():
            return True
        case Aggregate():
            return any(needs_an_order(call) for _, call in node.aggregates)
        case Window():
            return own_shows or any(not call.order for _, call in node.calls)
    return own_shows
