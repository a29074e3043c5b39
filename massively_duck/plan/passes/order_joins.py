"""Arranges each run of inner, semi and anti joins as a snowflake around its largest table.

That table is scanned once and probes the rest, most selective first. Every other one hangs from the table that holds
its key, and is reduced by its own filters and dimensions before it is built.

    FROM nation, customer, orders WHERE ...   ->   orders JOIN (customer JOIN nation)
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from massively_duck.plan.cardinality import Estimator
from massively_duck.plan.expressions import Call, Expr, Ref, refs
from massively_duck.plan.logic import call, join_conditions
from massively_duck.plan.operators import Aggregate, Filter, Join, JoinKey, Node, Project, Scan, Shared
from massively_duck.plan.statistics import Statistics
from massively_duck.plan.traverse import Descent, filtered, nodes

# Selectivities are compared as whole powers of this, so that a new literal seldom changes the order, and the kernel.
_SELECTIVITY_STEP = 3
# A probe by several keys, or that searches for a match, runs after those that reject most rows and before the others.
_COSTLY_RANK = -0.5
# Groups are easily overestimated, and can be reduced by the probe side's filters, so a table is the better spine.
_AGGREGATED_WEIGHT = 1 / 4


def order_joins(root: Node, statistics: Statistics) -> Node:
    estimator = Estimator(statistics)

    def visit(node: Node) -> Node:
        return _JoinGraph(node, visit, estimator).arranged() if _is_run(node) else descend(node)

    descend = Descent(visit)
    return visit(root)


def _is_run(node: Node) -> bool:
    if isinstance(node, Filter):
        return _is_run(node.input)
    return isinstance(node, Join) and node.kind in ("inner", "semi", "anti")


@dataclass(eq=False, slots=True)
class _Relation:
    node: Node
    depth: int = 0
    children: list[_Relation] = field(default_factory=list)

    def family(self) -> Iterator[_Relation]:
        yield self
        for child in self.children:
            yield from child.family()


@dataclass(slots=True)
class _Equated:
    """Expressions that are all equal in the result, at most one for each relation."""

    members: dict[_Relation, Expr]
    nulls_equal: bool = False

    def first(self, relations: Sequence[_Relation]) -> Expr | None:
        return next((self.members[relation] for relation in relations if relation in self.members), None)


def _is_aggregated(node: Node) -> bool:
    if isinstance(node, Filter | Project | Shared | Join):
        return _is_aggregated(node.inputs[0])
    return isinstance(node, Aggregate)


def _label(node: Node) -> list[str]:
    """Breaks ties by something other than the order of the FROM list."""
    return [
        " ".join((scan.table.table, *sorted(n for _, n in scan.columns)))
        for scan in nodes(node)
        if isinstance(scan, Scan)
    ]


class _JoinGraph:
    def __init__(self, root: Node, arrange: Callable[[Node], Node], estimator: Estimator) -> None:
        self._estimator = estimator
        self._relations: list[_Relation] = []
        self._tests: list[Join] = []  # Semi and anti joins, each to go wherever its columns are.
        self._conditions: list[Expr] = []
        self._collect(root, arrange)
        self._relations.sort(key=lambda each: (-self._size(each.node), estimator.rows(each.node), _label(each.node)))
        self._equated = self._take_equalities()

    def arranged(self) -> Node:
        return self._assemble(self._snowflake(), is_spine=True)

    def _size(self, node: Node) -> float:
        return self._estimator.driving_rows(node) * (_AGGREGATED_WEIGHT if _is_aggregated(node) else 1)

    def _collect(self, node: Node, arrange: Callable[[Node], Node]) -> None:
        if not _is_run(node):
            self._relations.append(_Relation(arrange(node)))
            return
        self._collect(node.inputs[0], arrange)
        if isinstance(node, Filter):
            self._conditions += node.predicates
        elif isinstance(node, Join) and node.kind == "inner":
            self._collect(node.right, arrange)
            self._conditions += join_conditions(node)
        elif isinstance(node, Join):
            self._tests.append(replace(node, right=arrange(node.right)))

    def _take_equalities(self) -> list[_Equated]:
        owners = {ref: relation for relation in self._relations for ref in relation.node.output}

        def owner(expr: Expr) -> _Relation | None:
            found = {owners[ref] for ref in refs(expr)}
            return found.pop() if len(found) == 1 else None

        classes: list[_Equated] = []
        others = []
        for condition in self._conditions:
            name, sides = (condition.name, condition.args) if isinstance(condition, Call) else ("", ())
            members = {relation: side for side in sides[:2] if (relation := owner(side))}
            if name not in ("=", "is_not_distinct") or len(members) != 2:
                others.append(condition)
                continue
            merged = _Equated(members.copy(), name != "=")
            for each in [each for each in classes if not (each.nulls_equal or merged.nulls_equal)]:
                if any(each.members.get(relation) == side for relation, side in members.items()):
                    classes.remove(each)
                    for relation, side in each.members.items():
                        if merged.members.setdefault(relation, side) != side:
                            others.append(call("=", [merged.members[relation], side]))
            classes.append(merged)
        self._conditions = others
        return classes

    def _keys(self, probe: Sequence[_Relation], build: Sequence[_Relation]) -> list[JoinKey]:
        sides = ((each.first(probe), each.first(build), each.nulls_equal) for each in self._equated)
        return [JoinKey(left, right, nulls_equal) for left, right, nulls_equal in sides if left and right]

    def _snowflake(self) -> _Relation:
        """Gives each relation a parent. One that no parent has a key to is joined on the spine."""
        spine, *waiting = self._relations
        placed = [spine]
        while waiting:
            choices = [
                (rank, a, b)
                for a, child in enumerate(waiting)
                for b, parent in enumerate(placed)
                if (rank := self._rank_edge(parent, child))
            ]
            if choices:
                _, child_place, parent_place = min(choices)
            else:
                child_place, parent_place = (
                    next((a for a, each in enumerate(waiting) if self._keys(placed, [each])), 0),
                    0,
                )
            child, parent = waiting.pop(child_place), placed[parent_place]
            child.depth = parent.depth + 1
            parent.children.append(child)
            placed.append(child)
        return spine

    def _rank_edge(self, parent: _Relation, child: _Relation) -> tuple[bool, float, int] | None:
        """Lower is better; None unless a parent's row finds about one child row.

        An aggregated subquery is placed last, so that it can hang from the small table whose key it is grouped by.
        """
        keys = self._keys([parent], [child])
        if not keys or not self._estimator.likely_unique(child.node, [key.right for key in keys], if_unknown=True):
            return None
        is_aggregated = _is_aggregated(child.node)
        one_to_one = self._estimator.likely_unique(parent.node, [key.left for key in keys])
        return is_aggregated, self._size(parent.node) if is_aggregated and one_to_one else math.inf, parent.depth

    def _assemble(self, relation: _Relation, is_spine: bool = False) -> Node:
        builds = {child: self._assemble(child) for child in relation.children}
        node = filtered(relation.node, self._covered(relation.node.output, take=True))
        joined = [relation]
        while True:
            options: list[tuple[Join, _Relation | Join]] = [
                (self._inner(node, joined, build, child), child) for child, build in builds.items()
            ]
            for test in self._tests:
                needed = refs(*join_conditions(test)).difference(test.right.output)
                if needed.issubset(node.output) and (needed or is_spine):
                    options.append((replace(test, left=node), test))
            if not options:
                return node
            node, used = min(options, key=lambda option: self._rank_probe(option[0]))
            if isinstance(used, _Relation):
                del builds[used]
                joined += used.family()
                self._covered(node.output, take=True)
            else:
                self._tests.remove(used)

    def _covered(self, columns: Sequence[Ref], take: bool = False) -> list[Expr]:
        """The conditions, of those not yet placed, that read only these columns."""
        available = set(columns)
        covered = [condition for condition in self._conditions if refs(condition) <= available]
        if take:
            self._conditions = [condition for condition in self._conditions if condition not in covered]
        return covered

    def _inner(self, probe: Node, joined: Sequence[_Relation], build: Node, child: _Relation) -> Join:
        """Equalities beyond those that pick out one build row, such as the last edge of a cycle, are only checked."""
        keys = self._keys(joined, list(child.family()))
        keys.sort(key=lambda key: -self._estimator.distinct(build, [key.right]))
        prefixes = (n for n in range(1, len(keys)) if self._estimator.likely_unique(build, [k.right for k in keys[:n]]))
        enough = next(prefixes, len(keys))
        checked = join_conditions(Join("inner", probe, build, tuple(keys[enough:])))
        return Join(
            "inner", probe, build, tuple(keys[:enough]), (*checked, *self._covered(probe.output + build.output))
        )

    def _rank_probe(self, join: Join) -> tuple[float, float, list[str]]:
        share = self._estimator.survival(replace(join, residual=()) if join.keys else join)
        rank = float(round(math.log(share, _SELECTIVITY_STEP))) if share > 0 else -math.inf
        if len(join.keys) > 1 or (join.kind != "inner" and join.residual):
            rank = max(rank, _COSTLY_RANK) if join.kind == "inner" else _COSTLY_RANK
        return rank, self._estimator.driving_rows(join.right), _label(join.right)
