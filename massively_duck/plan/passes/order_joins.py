"""Arranges each run of inner, semi and anti joins as a snowflake around its largest table.

That table is scanned once and probes the rest, most selective first. Every other one hangs from the table that holds
its key, and is reduced by its own filters and dimensions before it is built.

    FROM nation, customer, orders WHERE ...   ->   orders JOIN (customer JOIN nation)
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace

from massively_duck.plan.cardinality import Estimator
from massively_duck.plan.expressions import Call, Expr, refs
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

_EdgeRank = tuple[bool, float, int]
_ProbeRank = tuple[float, float, list[str]]


def order_joins(root: Node, statistics: Statistics) -> Node:
    return _JoinOrdering(statistics).visit(root)


class _JoinOrdering(Descent):
    def __init__(self, statistics: Statistics) -> None:
        super().__init__()
        self._estimator = Estimator(statistics)

    def visit(self, node: Node) -> Node:
        return _JoinGraph(node, self.visit, self._estimator).arranged() if _is_run(node) else self.descend(node)


def _is_run(node: Node) -> bool:
    if isinstance(node, Filter):
        return _is_run(node.input)
    return isinstance(node, Join) and node.kind in ("inner", "semi", "anti")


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


@dataclass(eq=False, slots=True)
class _Relation:
    node: Node
    equated: list[_Equated] = field(default_factory=list)
    depth: int = 0
    children: list[_Relation] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class _Equated:
    """Expressions that are all equal in the result, at most one for each relation."""

    members: dict[_Relation, Expr]
    nulls_equal: bool
    place: int  # Among the conditions, which gives keys their order.


@dataclass(eq=False, slots=True)
class _Joined:
    """Some relations joined together. `values` has, for each class of equal expressions, the first that is there."""

    node: Node
    relations: set[_Relation]
    values: dict[_Equated, Expr]


class _JoinGraph:
    """Both steps are greedy. They keep each candidate's rank until a choice changes it, and so stay quadratic."""

    def __init__(self, root: Node, arrange: Callable[[Node], Node], estimator: Estimator) -> None:
        self._estimator = estimator
        self._relations: list[_Relation] = []
        conditions: list[Expr] = []
        tests: list[Join] = []
        self._collect(root, arrange, conditions, tests)
        self._relations.sort(key=lambda each: (-self._size(each.node), estimator.rows(each.node), _label(each.node)))
        self._owners = {ref: relation for relation in self._relations for ref in relation.node.output}
        # What is not yet placed, with the relations that it reads.
        self._conditions = {each: self._read_by(each) for each in self._take_equalities(conditions)}
        self._tests = {place: (test, self._read_by(*join_conditions(test))) for place, test in enumerate(tests)}

    def arranged(self) -> Node:
        arranged = self._assemble(self._snowflake(), is_spine=True).node
        for relation in self._relations:
            relation.equated.clear()  # Each refers back to it.
        return arranged

    def _size(self, node: Node) -> float:
        return self._estimator.driving_rows(node) * (_AGGREGATED_WEIGHT if _is_aggregated(node) else 1)

    def _collect(self, node: Node, arrange: Callable[[Node], Node], conditions: list[Expr], tests: list[Join]) -> None:
        """`tests` are the semi and anti joins, each to go wherever its columns are."""
        if not _is_run(node):
            self._relations.append(_Relation(arrange(node)))
            return
        self._collect(node.inputs[0], arrange, conditions, tests)
        if isinstance(node, Filter):
            conditions += node.predicates
        elif isinstance(node, Join) and node.kind == "inner":
            self._collect(node.right, arrange, conditions, tests)
            conditions += join_conditions(node)
        elif isinstance(node, Join):
            tests.append(replace(node, right=arrange(node.right)))

    def _read_by(self, *exprs: Expr) -> set[_Relation]:
        return {self._owners[ref] for ref in refs(*exprs) if ref in self._owners}

    def _take_equalities(self, conditions: Sequence[Expr]) -> list[Expr]:
        """Gives each relation its classes of equal expressions, and returns the other conditions."""
        others = []
        for place, condition in enumerate(conditions):
            name = condition.name if isinstance(condition, Call) else ""
            sides = condition.args if isinstance(condition, Call) and name in ("=", "is_not_distinct") else ()
            members = {read.pop(): side for side in sides if len(read := self._read_by(side)) == 1}
            if len(members) != 2:
                others.append(condition)
                continue
            merged = _Equated(members.copy(), name != "=", place)
            for each in () if merged.nulls_equal else _classes_with(members):
                for relation, side in each.members.items():
                    relation.equated.remove(each)
                    kept = merged.members.setdefault(relation, side)
                    if kept is not side and kept != side:
                        others.append(call("=", [kept, side]))
            for relation in merged.members:
                relation.equated.append(merged)
        return others

    def _snowflake(self) -> _Relation:
        """Gives each relation a parent, best edge first. One that no parent has a key to is joined on the spine."""
        spine = newest = self._relations[0]
        waiting = dict.fromkeys(self._relations[1:])
        edges: dict[_Relation, tuple[_EdgeRank, _Relation]] = {}
        adjacent: set[_Relation] = set()
        while waiting:
            for child in waiting.keys() & {member for each in newest.equated for member in each.members}:
                adjacent.add(child)
                best = edges[child][0] if child in edges else None
                if rank := self._better_edge(newest, child, best):
                    edges[child] = rank, newest
            if edges:
                newest = min((each for each in waiting if each in edges), key=lambda each: edges[each][0])
                parent = edges.pop(newest)[1]
            else:
                newest, parent = next((each for each in waiting if each in adjacent), next(iter(waiting))), spine
            del waiting[newest]
            newest.depth = parent.depth + 1
            parent.children.append(newest)
        return spine

    def _better_edge(self, parent: _Relation, child: _Relation, best: _EdgeRank | None) -> _EdgeRank | None:
        """The edge's rank, if it is lower than `best` and a parent's row finds about one child row.

        An aggregated subquery is placed last, so that it can hang from the small table whose key it is grouped by.
        """
        is_aggregated = best[0] if best else _is_aggregated(child.node)
        rank = is_aggregated, math.inf, parent.depth
        if best and not is_aggregated and best <= rank:
            return None
        shared = [each.members for each in child.equated if parent in each.members]
        if is_aggregated and self._estimator.likely_unique(parent.node, [members[parent] for members in shared]):
            rank = is_aggregated, self._size(parent.node), parent.depth
        if best and best <= rank:
            return None
        finds_one = self._estimator.likely_unique(child.node, [members[child] for members in shared], if_unknown=True)
        return rank if finds_one else None

    def _assemble(self, relation: _Relation, is_spine: bool = False) -> _Joined:
        """Joins the relation to its children, and applies the semi and anti joins that it can, best rank first."""
        builds = [self._assemble(child) for child in relation.children]
        joined = _Joined(relation.node, {relation}, {each: each.members[relation] for each in relation.equated})
        joined.node = filtered(joined.node, self._take_conditions(joined.relations))
        ranks: dict[_Joined | int, _ProbeRank] = {}
        while True:
            ready = [
                place for place, (_, read) in self._tests.items() if read <= joined.relations and (read or is_spine)
            ]
            if not builds and not ready:
                return joined
            options: list[_Joined | int] = [*builds, *ready]
            ranks |= {each: self._rank_probe(self._candidate(joined, each)) for each in options if each not in ranks}
            best = min(options, key=ranks.__getitem__)
            if isinstance(best, int):
                joined.node = replace(self._tests.pop(best)[0], left=joined.node)
                continue
            builds.remove(best)
            for build in self._affected(joined, best, builds):
                del ranks[build]
            join = self._inner(joined, best)
            joined.relations |= best.relations
            joined.values = best.values | joined.values
            conditions = self._take_conditions(joined.relations)
            joined.node = replace(join, residual=(*join.residual, *conditions)) if conditions else join

    def _candidate(self, probe: _Joined, option: _Joined | int) -> Join:
        """The join with a build side, or the test at this place. Other conditions count only for lack of keys."""
        if isinstance(option, int):
            return replace(self._tests[option][0], left=probe.node)
        join = self._inner(probe, option)
        return join if join.keys else replace(join, residual=tuple(self._covered(probe.relations | option.relations)))

    def _affected(self, probe: _Joined, added: _Joined, builds: Iterable[_Joined]) -> list[_Joined]:
        """The build sides that gain a key, or for lack of any may gain a condition, when `added` joins `probe`."""
        gained = added.values.keys() - probe.values.keys()
        compared = set().union(*(read for read in self._conditions.values() if not read.isdisjoint(added.relations)))
        return [
            build
            for build in builds
            if not gained.isdisjoint(build.values)
            or (not compared.isdisjoint(build.relations) and probe.values.keys().isdisjoint(build.values))
        ]

    def _covered(self, relations: set[_Relation]) -> list[Expr]:
        """The conditions, of those not yet placed, that read only these relations."""
        return [condition for condition, read in self._conditions.items() if read <= relations]

    def _take_conditions(self, relations: set[_Relation]) -> list[Expr]:
        covered = self._covered(relations)
        for condition in covered:
            del self._conditions[condition]
        return covered

    def _inner(self, probe: _Joined, build: _Joined) -> Join:
        """Equalities beyond those that pick out one build row, such as the last edge of a cycle, are only checked."""
        shared = sorted((each for each in build.values if each in probe.values), key=lambda each: each.place)
        keys = [JoinKey(probe.values[each], build.values[each], each.nulls_equal) for each in shared]
        if len(keys) < 2:
            return Join("inner", probe.node, build.node, tuple(keys))
        keys.sort(key=lambda key: -self._estimator.distinct(build.node, [key.right]))
        built = [key.right for key in keys]
        prefixes = (n for n in range(1, len(keys)) if self._estimator.likely_unique(build.node, built[:n]))
        enough = next(prefixes, len(keys))
        checked = join_conditions(Join("inner", probe.node, build.node, tuple(keys[enough:])))
        return Join("inner", probe.node, build.node, tuple(keys[:enough]), tuple(checked))

    def _rank_probe(self, join: Join) -> _ProbeRank:
        share = self._estimator.survival(replace(join, residual=()) if join.keys and join.residual else join)
        rank = float(round(math.log(share, _SELECTIVITY_STEP))) if share > 0 else -math.inf
        if len(join.keys) > 1 or (join.kind != "inner" and join.residual):
            rank = max(rank, _COSTLY_RANK) if join.kind == "inner" else _COSTLY_RANK
        return rank, self._estimator.driving_rows(join.right), _label(join.right)


def _classes_with(members: dict[_Relation, Expr]) -> list[_Equated]:
    """The classes, in order, that hold one of these expressions and in which NULL equals nothing."""
    found = {
        each
        for relation, side in members.items()
        for each in relation.equated
        if not each.nulls_equal and each.members[relation] == side
    }
    return sorted(found, key=lambda each: each.place)
