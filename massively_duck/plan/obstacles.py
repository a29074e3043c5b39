"""What keeps a subplan above the cut."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from functools import cached_property

from massively_duck.plan.as_text import FromText
from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.generated_rows import MOST_GENERATED_ROWS, generated_rows
from massively_duck.plan.operators import (
    Aggregate,
    Node,
    Project,
    Scan,
    Shared,
    TableFunction,
    TopPerGroup,
    Values,
    Window,
)
from massively_duck.plan.remainder import DistinctOn, Limit, Sort, Unnest
from massively_duck.plan.row_order import has_set_order, read_in_order
from massively_duck.plan.traverse import contains, nodes

Unsupported = Callable[[Node], NotAccelerated | None]

HEAVY = (Aggregate, TopPerGroup, Window)
_CONSTRUCTS = {
    Values: "A VALUES list or a SELECT without FROM",
    TableFunction: "A table function",
    Sort: "ORDER BY in a subquery",
    Limit: "LIMIT in a subquery",
    DistinctOn: "DISTINCT ON without a deciding order",
    Unnest: "UNNEST",
}


class Obstacles:
    """Of one query's subplans. `unsupported` says why kernels cannot run one node."""

    def __init__(self, root: Node, unsupported: Unsupported) -> None:
        self._root, self._unsupported, self._uses = root, unsupported, _uses(root)
        self._known: dict[int, tuple[Node, NotAccelerated | None]] = {}  # Holding a node keeps its address unique.

    def to_fragment(self, node: Node, lowered: Node) -> NotAccelerated | None:
        """`lowered` is what kernels would run in place of `node`."""
        if not contains(lowered, Scan):
            return left_to_duckdb(next(each for each in nodes(lowered) if not each.inputs))
        return self.within(lowered.input if isinstance(lowered, FromText) else lowered) or self._shared_outside(node)

    def within(self, node: Node) -> NotAccelerated | None:
        if id(node) not in self._known:
            obstacle = _of_its_kind(node) or next(filter(None, map(self.within, node.inputs)), None)
            if obstacle is None and not isinstance(node, TableFunction):
                obstacle = self._unsupported(node)
            self._known[id(node)] = node, obstacle
        return self._known[id(node)][1]

    def loses_order(self, node: Node) -> bool:
        """Whether a fragment that ends here would visibly change DuckDB's order. Only a whole table's rows keep it."""
        if not has_set_order(node) or all(isinstance(each, Window | Project | Scan) for each in nodes(node)):
            return False
        return id(node) in self._read_in_order

    @cached_property
    def _read_in_order(self) -> set[int]:
        return read_in_order(self._root)

    def _shared_outside(self, root: Node) -> NotAccelerated | None:
        """Computed twice, a floating-point sum or a choice among ties could differ from itself."""
        if not self._uses:
            return None
        inside = _uses(root)
        for node in nodes(root):
            if isinstance(node, Shared) and inside[node.id] < self._uses[node.id] and contains(node, HEAVY):
                return NotAccelerated("unsupported_operator", "An aggregate reads a CTE that DuckDB's part reads too.")
        return None


def left_to_duckdb(node: Node) -> NotAccelerated:
    return NotAccelerated("unsupported_operator", f"{_CONSTRUCTS[type(node)]} is left to DuckDB.")


def _uses(root: Node) -> Mapping[int, int]:
    return Counter(node.id for node in nodes(root) if isinstance(node, Shared))


def _of_its_kind(node: Node) -> NotAccelerated | None:
    if isinstance(node, Values | TableFunction):
        detail = f"Kernels take up to {MOST_GENERATED_ROWS:,} rows of a series; put a longer one in a table."
        if generated_rows(node) > MOST_GENERATED_ROWS:
            return NotAccelerated("too_large", detail)
    elif type(node) in _CONSTRUCTS:
        return left_to_duckdb(node)
    if isinstance(node, Scan):
        for ref, name in node.columns:
            if not ref.type.can_be_resident:
                return NotAccelerated("unsupported_type", f"Column {name} is {ref.type.sql}, which cannot be resident.")
    for ref in node.output if isinstance(node, Project | TableFunction) else ():
        if not ref.type.can_be_resident:
            return NotAccelerated("unsupported_type", f"A value of type {ref.type.sql} is left to DuckDB.")
    return None
