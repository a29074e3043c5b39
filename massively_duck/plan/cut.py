"""Divides a plan into fragments, which are accelerated, and the remainder, which DuckDB runs over their results."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from itertools import takewhile

from massively_duck.plan.aggregate_lowering import lower_aggregates, needs_lowering
from massively_duck.plan.as_text import FromText
from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.expressions import TRUE, Call, Const, Parameter, Ref, refs, walk
from massively_duck.plan.late_collections import split_for_wanted_groups
from massively_duck.plan.logic import MIRRORED
from massively_duck.plan.numbering import Numbering
from massively_duck.plan.obstacles import HEAVY, Obstacles, Unsupported, left_to_duckdb
from massively_duck.plan.operators import (
    Aggregate,
    Filter,
    Join,
    Node,
    Project,
    Scan,
    Shared,
    TopK,
    TopPerGroup,
    Union,
    Window,
)
from massively_duck.plan.partial_aggregates import Split, split_aggregate
from massively_duck.plan.passes.derive_parameters import DerivedParameters
from massively_duck.plan.passes.inline_shared import inline_shared
from massively_duck.plan.passes.prune_columns import prune_columns
from massively_duck.plan.properties import has_one_row
from massively_duck.plan.remainder import DistinctOn, FragmentResult, Limit
from massively_duck.plan.top_n import as_ranks, is_top_n, limited_rows, with_rows
from massively_duck.plan.traverse import Descent, contains, expressions, nodes, rewrite, select
from massively_duck.plan.types import BIGINT, BOOLEAN

# Rewrites a subplan that may become a fragment, and keeps a TopK on top. Otherwise DuckDB gets the subplan as it was.
Prepare = Callable[[Node, Numbering], Node]

_NEEDS_AN_ORDER = "The order in which DuckDB gives the rows of a window shows in the result. Add an ORDER BY."
_ARITHMETIC = frozenset({*MIRRORED, "+", "-", "*", "/", "//", "%", "abs", "cast", "case", "coalesce", "and", "or"})


class Cut(Descent):
    """`remainder` reads `fragments[i]` as `FragmentResult(index=i)`. `declined` says why each heavy operator stayed.

    With `lowest`, each fragment ends at its first heavy operator, for when the data has defeated one that went on.
    """

    def __init__(
        self,
        root: Node,
        unsupported: Unsupported,
        derived: DerivedParameters,
        prepare: Prepare | None = None,
        lowest: bool = False,
    ) -> None:
        super().__init__()
        self._derived, self._prepare, self._lowest = derived, prepare or (lambda node, _: node), lowest
        self._numbering, self._obstacles = Numbering(root), Obstacles(root, unsupported)
        self._in_order: Node | None = None  # The rows under the latest LIMIT with no order, which takes DuckDB's first.
        self.fragments: list[Node] = []
        self.declined: list[NotAccelerated] = []
        try:
            self.remainder = self._narrow(self.visit(root))
        finally:
            del self._prepare  # A raised decline holds its cut in a cycle, which must not keep the session's file open.

    def visit(self, node: Node) -> Node:
        if self._lowest and not _is_lowest(node):
            return self.descend(node)
        late = isinstance(node, Limit | Filter) and split_for_wanted_groups(node, self._rows_wanted, self._numbering)
        if late and isinstance(finished := self._finished(node, late), Node):
            return finished
        if isinstance(node, Limit) and (limited := self._with_top_k(node)):
            return limited
        reduces = _reduces(node)
        if reduces and (self._obstacles.loses_order(node) or (node is self._in_order and isinstance(node, Window))):
            if isinstance(node, Window):
                self.declined.append(NotAccelerated("unsupported_order", _NEEDS_AN_ORDER))
        elif reduces:
            lowered = self._prepare(self._lowered(node), self._numbering)
            obstacle = self._obstacles.to_fragment(node, lowered)
            if obstacle is None:
                return self._fragment(node, lowered)
            if isinstance(node, Aggregate) and (split := split_aggregate(node, self._numbering)):
                if isinstance(finished := self._finished(node, split), Node):
                    return finished
                obstacle = finished
            if isinstance(node, HEAVY):
                self.declined.append(obstacle)
        elif isinstance(node, DistinctOn):
            self.declined.append(left_to_duckdb(node))
        return self.descend(node)

    def _finished(self, node: Node, split: Split) -> Node | NotAccelerated:
        rows = select(prune_columns(inline_shared(self._lowered(split.rows))), split.rows.output)
        rows = self._prepare(rows, self._numbering)
        return self._obstacles.to_fragment(node, rows) or split.finish(self._fragment(split.rows, rows))

    def _fragment(self, node: Node, lowered: Node) -> Node:
        if isinstance(lowered, FromText):
            return Project(self._fragment(lowered.input, lowered.input), lowered.columns)
        self.fragments.append(lowered)
        return FragmentResult(node.output, len(self.fragments) - 1)

    def _with_top_k(self, limit: Limit) -> Node | None:
        """The limit over a fragment that gives little more than the rows wanted, which makes any result small."""
        rows, order = limited_rows(limit)
        self._in_order = None if order else rows
        if not limit.count or has_one_row(rows) or not (order or _is_in_no_order(rows)):
            return None
        lowered, count, obstacle = self._lowered(rows), self._rows_wanted(limit.count, limit.offset), None
        # Where ties are kept, a prefix of the order is enough.
        for length in range(len(order), 0, -1) if order else (0,):
            top = self._prepare(TopK(lowered, order[:length], count, length == len(order)), self._numbering)
            if (obstacle := self._obstacles.to_fragment(rows, top)) is None:
                return with_rows(limit, rows, self._fragment(rows, top))
            if self._obstacles.within(top.inputs[0]):
                break
        if obstacle is not None and not contains(rows, HEAVY):
            self.declined.append(obstacle)
        return None

    def _lowered(self, root: Node) -> Node:
        if not any(needs_lowering(node) or is_top_n(node) for node in nodes(root)):
            return root

        def lower(node: Node) -> Node:
            if isinstance(node, Limit) and is_top_n(node):
                return as_ranks(node, self._rows_wanted, self._numbering)
            return lower_aggregates(node, self._numbering)

        return select(prune_columns(inline_shared(rewrite(root, lower))), root.output)

    def _rows_wanted(self, count: int | Parameter, offset: int | Parameter) -> int | Parameter:
        """At least one, even under a LIMIT that turns out to be 0."""
        if isinstance(count, int) and isinstance(offset, int):
            return count + offset
        total = Call("+", tuple(Const(n, BIGINT) if isinstance(n, int) else n for n in (count, offset)), BIGINT)
        return self._derived.define(Call("greatest", (total, Const(1, BIGINT)), BIGINT))

    def _narrow(self, remainder: Node) -> Node:
        """Has each fragment return only the columns that the remainder reads."""
        read = set(remainder.output)
        for node in nodes(remainder):
            read |= refs(*expressions(node))
            if isinstance(node, Shared | Union):
                read.update(ref for child in node.inputs for ref in child.output)

        def narrow(node: Node) -> Node:
            if not isinstance(node, FragmentResult):
                return node
            columns = tuple(ref for ref in node.columns if ref in read) or node.columns[:1]
            self.fragments[node.index] = _returning(self.fragments[node.index], columns, self._numbering)
            return FragmentResult(self.fragments[node.index].output, node.index)

        return rewrite(remainder, narrow)


def _returning(root: Node, columns: tuple[Ref, ...], numbering: Numbering) -> Node:
    if not columns:  # Rows need a column to travel in.
        return numbering.project(root, [TRUE])
    if isinstance(root, TopK):
        read = refs(*columns, *expressions(root))
        return replace(root, input=select(root.input, [ref for ref in root.output if ref in read]))
    return select(root, columns)


def _reduces(node: Node) -> bool:
    """Whether a fragment may end here: at a heavy operator, or above one at something that makes its result smaller."""
    match node:
        case Aggregate() | TopPerGroup():
            return True
        case Window():  # Groups are mostly few, and DuckDB has them anyway.
            return not contains(node.input, Aggregate)
        case Filter():
            return contains(node, HEAVY) and not has_one_row(node.input)
        case Join(kind="inner" | "semi" | "anti"):
            return bool(node.keys or node.residual) and contains(node, HEAVY) and not _passes_a_whole_table(node)
        case Project():  # There may be many groups, and if nothing else is left DuckDB need not see them.
            return _is_in_no_order(node) and not has_one_row(node) and _is_arithmetic(node)
        case Union():  # Grouping sets over one input.
            return contains(node, Shared) and all(_reduces(_under(each, Project)) for each in node.branches)
    return False


def _passes_a_whole_table(root: Node) -> bool:
    """Whether these joins only add groups' values to a table's rows, which DuckDB can read better itself."""
    above_heavy = [root]
    for node in above_heavy:
        restricts = isinstance(node, Join) and (node.residual or not node.keys or node.kind in ("semi", "anti"))
        if restricts or isinstance(node, Filter) or has_one_row(node):
            return False
        above_heavy += () if isinstance(node, (*HEAVY, Shared)) else node.inputs
    return any(isinstance(node, Scan) for node in above_heavy)


def has_lower_cut(fragment: Node) -> bool:
    while isinstance(fragment, Project) and all(isinstance(expr, Ref) for _, expr in fragment.columns):
        fragment = fragment.input
    return contains(fragment, HEAVY) and not _is_lowest(fragment)


def _is_lowest(node: Node) -> bool:
    return isinstance(node, HEAVY) and not any(contains(child, HEAVY) for child in node.inputs)


def _under(node: Node, *kinds: type[Node]) -> Node:
    return _under(node.inputs[0], *kinds) if isinstance(node, kinds) else node


def _is_in_no_order(node: Node) -> bool:
    return isinstance(_under(node, Filter, Project), Aggregate)


def _is_arithmetic(node: Project) -> bool:
    """Whether these projections compute something, and kernels can do that whatever the data."""
    exprs = [expr for each in takewhile(lambda n: isinstance(n, Project), nodes(node)) for expr in expressions(each)]
    calls = [part for expr in exprs for part in walk(expr) if isinstance(part, Call)]
    types = {value.type for each in calls for value in (each, *each.args)}
    are_numbers = all(kind.is_exact_number or kind.is_float or kind == BOOLEAN for kind in types)
    return bool(calls) and are_numbers and all(each.name in _ARITHMETIC for each in calls)
