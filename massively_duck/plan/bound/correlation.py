"""Undoes the way DuckDB evaluates a correlated subquery.

DuckDB materialises the outer rows, takes the distinct values of the correlated columns (the *domain*), runs the
subquery joined to that domain, and joins the result back to the outer rows. Where it can, this module has the
subquery read the outer row itself instead, which leaves one ordinary join.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NoReturn

from massively_duck.plan.bound.joins import join
from massively_duck.plan.expressions import TRUE, Call, Const, Expr, Ref, refs
from massively_duck.plan.logic import call, conjuncts, join_conditions, replace_columns
from massively_duck.plan.numbering import Numbering
from massively_duck.plan.operators import Aggregate, Filter, Join, JoinKind, Node, Project, Shared
from massively_duck.plan.properties import matches_at_most_once
from massively_duck.plan.remainder import Unnest
from massively_duck.plan.traverse import expressions, extend, filtered, map_expressions, nodes
from massively_duck.plan.types import BIGINT, BOOLEAN


class Entangled(Exception):
    """The subquery needs its domain."""


@dataclass(frozen=True, slots=True)
class Detached:
    """For one outer row, a subplan's rows are those of `node` (None: one empty row) that pass `predicates`.

    `columns` defines the subplan's columns that `node` lacks. Both may use the outer row's columns.
    """

    node: Node | None
    predicates: tuple[Expr, ...] = ()
    columns: Mapping[Ref, Expr] = field(default_factory=dict)

    def resolve(self, exprs: Iterable[Expr]) -> list[Expr]:
        return [replace_columns(expr, self.columns) for expr in exprs]


class Decorrelation:
    """`domain` is the id of the shared subplan that holds the distinct values of `outer`'s columns `correlated`."""

    def __init__(self, outer: Node, correlated: Sequence[Ref], domain: int, numbering: Numbering) -> None:
        self._outer, self._correlated, self._domain, self._numbering = outer, correlated, domain, numbering

    def join(self, kind: JoinKind, subquery: Node, conditions: Sequence[Expr], mark: Ref | None) -> Node:
        """The outer rows joined to the subquery, with all the columns of both. Raises `Entangled`."""
        try:
            return self._attach(kind, self._outer, self.detach(subquery), conditions, mark)
        except Entangled:
            if kind not in ("inner", "left", "single"):
                raise
        node, columns = self._graft(subquery, keep_every_row=kind != "inner")
        remaining = conjuncts(replace_columns(condition, columns) for condition in conditions)
        if remaining and kind != "inner":
            raise Entangled
        return extend(filtered(node, remaining), list(columns.items()))

    def outer_unnest(self, unnest: Unnest, conditions: Sequence[Expr]) -> Node:
        """A left join to a list's elements. A list with none stands for one NULL."""
        ((element, listed),) = unnest.lists
        if element in refs(*conditions):
            raise Entangled
        has_elements = Call(">", (Call("length", (listed,), BIGINT), Const(0, BIGINT)), BOOLEAN)
        one_null = Call("list_value", (Const(None, element.type),), listed.type)
        padded = Unnest(unnest.input, ((element, Call("case", (has_elements, listed, one_null), listed.type)),))
        node, columns = self._graft(padded, keep_every_row=False)
        if conjuncts(replace_columns(condition, columns) for condition in conditions):
            raise Entangled
        return extend(node, list(columns.items()))

    def detach(self, node: Node) -> Detached:
        """Pulls everything that depends on the outer row up to the top."""
        if not self._reads_domain(node):
            return Detached(node)
        if isinstance(node, Shared):
            if node.id == self._domain:
                return Detached(None, (), dict(zip(node.columns, self._correlated, strict=True)))
            return self.detach(self._numbering.inline(node))
        if isinstance(node, Join):
            return self._detach_join(node)
        if isinstance(node, Filter):
            return self._restrict(self.detach(node.input), node.predicates)
        if isinstance(node, Project):
            return self._detach_project(node, self.detach(node.input))
        if isinstance(node, Aggregate):
            return self._detach_aggregate(node, self.detach(node.input))
        raise Entangled

    def _reads_domain(self, root: Node) -> bool:
        return any(isinstance(node, Shared) and node.id == self._domain for node in nodes(root))

    def _is_local(self, *exprs: Expr) -> bool:
        return refs(*exprs).isdisjoint(self._correlated)

    def _restrict(self, rows: Detached, predicates: Iterable[Expr]) -> Detached:
        resolved = conjuncts([*rows.predicates, *rows.resolve(predicates)])
        if rows.node is None:
            return replace(rows, predicates=tuple(resolved))
        local = [predicate for predicate in resolved if self._is_local(predicate)]
        return Detached(filtered(rows.node, local), tuple(each for each in resolved if each not in local), rows.columns)

    def _detach_project(self, project: Project, rows: Detached) -> Detached:
        defined = {ref: replace_columns(expr, rows.columns) for ref, expr in project.columns}
        if rows.node is None:
            return replace(rows, columns=defined)
        local = [(ref, expr) for ref, expr in defined.items() if self._is_local(expr) and ref != expr]
        pending = {ref: expr for ref, expr in defined.items() if not self._is_local(expr)}
        return Detached(extend(rows.node, local), rows.predicates, pending)

    def _detach_aggregate(self, aggregate: Aggregate, rows: Detached) -> Detached:
        """Where a predicate equates an inner value with an outer one, grouping by it keeps the outer rows apart."""
        if rows.node is None:
            raise Entangled
        resolved = {ref: replace_columns(expr, rows.columns) for ref, expr in aggregate.keys}
        pending = {ref: expr for ref, expr in resolved.items() if expr in self._correlated}
        keys = {ref: expr for ref, expr in resolved.items() if ref not in pending}
        predicates = []
        for predicate in rows.predicates:
            if not refs(predicate).issubset(self._correlated):
                name, inner, outer = self._equation(predicate) or _entangled()
                key = next((ref for ref, expr in keys.items() if expr == inner), self._numbering.column(inner.type))
                keys[key] = inner
                predicate = call(name, [key, outer])
            predicates.append(predicate)
        equated = self._equated(rows)
        grouped = map_expressions(
            Aggregate(rows.node, tuple(keys.items()), aggregate.aggregates),
            lambda expr: replace_columns(replace_columns(expr, rows.columns), equated),
        )
        if not keys or not aggregate.keys or not self._is_local(*expressions(grouped)):
            raise Entangled
        return Detached(grouped, tuple(predicates), pending)

    def _detach_join(self, node: Join) -> Detached:
        left, right = self.detach(node.left), self.detach(node.right)
        if node.kind == "inner" or (node.kind == "semi" and right.node is None):
            both = join("inner", left.node, right.node, ()) if left.node and right.node else left.node or right.node
            product = Detached(both, left.predicates + right.predicates, {**left.columns, **right.columns})
            return self._restrict(product, join_conditions(node))
        if left.node is None:
            raise Entangled
        equated = self._equated(left)
        right = Detached(
            right.node,
            tuple(replace_columns(predicate, equated) for predicate in right.predicates),
            {ref: replace_columns(expr, equated) for ref, expr in right.columns.items()},
        )
        conditions = [replace_columns(condition, equated) for condition in left.resolve(join_conditions(node))]
        needed = [*right.predicates, *right.resolve(conditions)]
        if not self._is_local(*needed):
            raise Entangled
        joined, columns = self._join_detached(node.kind, left.node, right, conditions, node.mark)
        return Detached(joined, left.predicates, {**left.columns, **columns})

    def _equation(self, predicate: Expr) -> tuple[str, Expr, Expr] | None:
        """An equality's name, its inner side and its outer side."""
        if isinstance(predicate, Call) and predicate.name in ("=", "is_not_distinct"):
            for inner, outer in (predicate.args, predicate.args[::-1]):
                if self._is_local(inner) and refs(outer).issubset(self._correlated):
                    return predicate.name, inner, outer
        return None

    def _equated(self, rows: Detached) -> dict[Ref, Expr]:
        """For outer columns, inner expressions that have the same value in every row that passes."""
        equations = filter(None, map(self._equation, rows.predicates))
        return {outer: inner for _, inner, outer in equations if isinstance(outer, Ref)}

    def _graft(self, node: Node, keep_every_row: bool) -> tuple[Node, dict[Ref, Expr]]:
        """Puts the outer rows in the place of the domain, at the bottom of the subquery's probe side."""
        if isinstance(node, Shared) and node.id == self._domain:
            return self._outer, dict(zip(node.columns, self._correlated, strict=True))
        if not isinstance(node, Project | Filter | Join | Unnest):
            raise Entangled
        source, columns = self._graft(node.inputs[0], keep_every_row)
        if isinstance(node, Project):
            defined = [(ref, replace_columns(expr, columns)) for ref, expr in node.columns if ref != expr]
            return extend(source, defined), columns
        if keep_every_row and not (isinstance(node, Join) and _keeps_every_row(node)):
            raise Entangled
        if isinstance(node, Unnest):
            lists = tuple((ref, replace_columns(each, columns)) for ref, each in node.lists)
            return replace(node, input=source, lists=lists), columns
        if isinstance(node, Filter):
            return filtered(source, [replace_columns(each, columns) for each in node.predicates]), columns
        conditions = [replace_columns(each, columns) for each in join_conditions(node)]
        joined, added = self._join_detached(node.kind, source, self.detach(node.right), conditions, node.mark)
        return joined, columns | added

    def _attach(self, kind: JoinKind, left: Node, right: Detached, on: Sequence[Expr], mark: Ref | None) -> Node:
        joined, columns = self._join_detached(kind, left, right, on, mark)
        return extend(joined, list(columns.items()))

    def _join_detached(
        self, kind: JoinKind, left: Node, right: Detached, on: Sequence[Expr], mark: Ref | None
    ) -> tuple[Node, dict[Ref, Expr]]:
        """The join, and the definitions of the right side's columns that it lacks."""
        conditions = conjuncts([*right.predicates, *right.resolve(on)])
        if kind in ("semi", "anti", "mark"):
            return join(kind, left, right.node or _entangled(), conditions, mark), {}
        if right.node is None and (kind == "inner" or not conditions):
            return filtered(left, conditions), dict(right.columns)
        if kind == "inner":
            return join(kind, left, right.node or _entangled(), conditions), dict(right.columns)
        found = self._numbering.column(BOOLEAN)
        build = extend(right.node or _entangled(), [(found, TRUE)])
        padded = {ref: call("case", [found, e, Const(None, ref.type)], ref.type) for ref, e in right.columns.items()}
        return join(kind, left, build, conditions), padded


def _keeps_every_row(node: Join) -> bool:
    return node.kind in ("mark", "single") or (node.kind == "left" and matches_at_most_once(node))


def _entangled() -> NoReturn:
    raise Entangled
