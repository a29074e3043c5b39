"""Drops the columns, aggregates and joins that nothing reads, and projections that only pass columns on.

SELECT a FROM (SELECT a, sum(b) FROM t GROUP BY a)   ->   SELECT a FROM t GROUP BY a
"""

from __future__ import annotations

from collections.abc import Set as AbstractSet

from massively_duck.plan.expressions import AggregateCall, Ref, refs
from massively_duck.plan.numbering import Numbering
from massively_duck.plan.operators import Aggregate, AsofJoin, Join, Node, Project, Scan, Shared, Union, Window
from massively_duck.plan.properties import matches_at_most_once
from massively_duck.plan.traverse import expressions, rewrite, select, with_inputs
from massively_duck.plan.types import BIGINT


def prune_columns(root: Node) -> Node:
    pruning = _Pruning(root)
    pruned = pruning.prune(root, root.output_set)
    return pruning.with_shared_pruned(pruned) if pruning.read else pruned


class _Pruning:
    def __init__(self, root: Node) -> None:
        self._root = root
        self._numbering = Numbering(root)
        # By shared subplan, the columns of its input that some use reads.
        self.read: dict[int, set[Ref]] = {}

    def prune(self, node: Node, needed: AbstractSet[Ref]) -> Node:
        """A node with at least the needed columns."""
        match node:
            case Scan():
                read = [column for column in node.columns if column[0] in needed]
                return node if len(read) == len(node.columns) else Scan(node.table, tuple(read))
            case Shared():
                sources = zip(node.columns, node.input.output, strict=True)
                self.read.setdefault(node.id, set()).update(source for ref, source in sources if ref in needed)
                return node
            case Union():
                places = [place for place, ref in enumerate(node.columns) if ref in needed]
                branches = (self._exactly(each, [each.output[place] for place in places]) for each in node.branches)
                return Union(tuple(branches), tuple(node.columns[place] for place in places))
            case Project():
                kept = tuple([column for column in node.columns if column[0] in needed])
                source = self.prune(node.input, refs(*[expr for _, expr in kept]))
                if all(ref == expr for ref, expr in kept):
                    return source
                is_same = type(node) is Project and source is node.input and len(kept) == len(node.columns)
                return node if is_same else Project(source, kept)
            case Aggregate():
                node = self._prune_aggregates(node, needed)
                return with_inputs(node, [self.prune(node.input, refs(*expressions(node)))])
            case Window():
                node = Window(node.input, tuple(call for call in node.calls if call[0] in needed))
                if not node.calls:
                    return self.prune(node.input, needed)
            case Join() if _is_idle(node, needed):
                return self.prune(node.left, needed)
            case AsofJoin() if needed.isdisjoint(node.right.output_set):
                return self.prune(node.left, needed)
        wanted = refs(*expressions(node)) | needed
        return with_inputs(node, [self.prune(child, wanted) for child in node.inputs])

    def _exactly(self, node: Node, columns: list[Ref]) -> Node:
        return select(self.prune(node, set(columns)), columns)

    def _prune_aggregates(self, node: Aggregate, needed: AbstractSet[Ref]) -> Aggregate:
        kept = tuple(aggregate for aggregate in node.aggregates if aggregate[0] in needed)
        if not kept and not node.keys:  # Its one row has to be made of something.
            kept = ((self._numbering.column(BIGINT), AggregateCall("count_star", (), BIGINT)),)
        return node if kept == node.aggregates else Aggregate(node.input, node.keys, kept)

    def with_shared_pruned(self, pruned: Node) -> Node:
        """A shared subplan is pruned after all that use it, and then takes its place in each."""
        definitions: dict[int, Node] = {}
        rewrite(self._root, lambda node: _note_definition(node, definitions))
        narrowed: dict[int, Node] = {}
        for shared_id, definition in reversed(definitions.items()):
            if shared_id in self.read:
                columns = [ref for ref in definition.output if ref in self.read[shared_id]]
                narrowed[shared_id] = self._exactly(definition, columns)
        return self._install(pruned, narrowed, {})

    def _install(self, node: Node, narrowed: dict[int, Node], installed: dict[int, Node]) -> Node:
        if not isinstance(node, Shared):
            return with_inputs(node, [self._install(child, narrowed, installed) for child in node.inputs])
        if node.id not in installed:
            installed[node.id] = self._install(narrowed[node.id], narrowed, installed)
        sources = zip(node.columns, node.input.output, strict=True)
        columns = tuple(ref for ref, source in sources if source in self.read[node.id])
        return Shared(installed[node.id], node.id, columns)


def _note_definition(node: Node, definitions: dict[int, Node]) -> Node:
    if isinstance(node, Shared):
        definitions.setdefault(node.id, node.input)
    return node


def _is_idle(join: Join, needed: AbstractSet[Ref]) -> bool:
    """Whether the join neither changes the rows nor adds a column that is read."""
    if join.kind == "mark":
        return join.mark not in needed
    return join.kind == "left" and needed.isdisjoint(join.right.output_set) and matches_at_most_once(join)
