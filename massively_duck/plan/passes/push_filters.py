"""Moves each predicate as far down as it goes. On the way, joins find their keys and become simpler kinds.

FROM a, b WHERE a.k = b.k AND (a.x = 1 AND b.y = 2 OR a.x = 3)
->   FROM (FROM a WHERE x = 1 OR x = 3) a JOIN b ON a.k = b.k AND (a.x = 1 AND b.y = 2 OR a.x = 3)
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import replace

from massively_duck.plan.expressions import FALSE, TRUE, Call, Expr, Ref, refs, substitute, walk
from massively_duck.plan.logic import (
    MIRRORED,
    call,
    can_raise,
    conjuncts,
    is_fixed,
    join_conditions,
    negate,
    rejects_nulls,
    replace_columns,
    terms,
)
from massively_duck.plan.operators import (
    Aggregate,
    AsofJoin,
    Filter,
    Join,
    JoinKey,
    JoinKind,
    Node,
    Project,
    TopPerGroup,
    Union,
    Window,
)
from massively_duck.plan.properties import has_one_row, is_empty, matches_at_most_once
from massively_duck.plan.remainder import Sort, Unnest
from massively_duck.plan.traverse import Descent, extend, filtered, with_inputs

# Substituting through a chain of projections can double a predicate at each step.
_LARGEST_SUBSTITUTION = 1000


def push_filters(root: Node) -> Node:
    return _Pushdown().push(root, [])


def find_keys(conditions: Sequence[Expr], left: Node, right: Node) -> tuple[tuple[JoinKey, ...], tuple[Expr, ...]]:
    """The equalities between one side and the other, and the other conditions."""
    probe, build = left.output_set, right.output_set
    keys: dict[tuple[Expr, Expr], bool] = {}
    residual = []
    for condition in conditions:
        if isinstance(condition, Call) and condition.name in ("=", "is_not_distinct"):
            first, second = condition.args if refs(condition.args[0]) <= probe else condition.args[::-1]
            of_first, of_second = refs(first), refs(second)
            if of_first and of_second and of_first <= probe and of_second <= build:
                keys[first, second] = keys.get((first, second), True) and condition.name != "="
                continue
        residual.append(condition)
    return tuple(JoinKey(*sides, nulls_equal) for sides, nulls_equal in keys.items()), tuple(residual)


class _Pushdown(Descent):
    def visit(self, node: Node) -> Node:
        return self.push(node, [])

    def push(self, node: Node, predicates: list[Expr]) -> Node:
        match node:
            case Filter():
                return self.push(node.input, conjuncts([*node.predicates, *predicates]))
            case Join():
                return self._join(node, predicates)
            case _ if not predicates:
                return self.descend(node)
            case Project():
                return self._through(node, dict(node.columns), predicates)
            case Aggregate() if node.keys:
                return self._through(node, dict(node.keys), predicates)
            case Sort() | Unnest():
                return self._through(node, {ref: ref for ref in node.input.output}, predicates)
            case AsofJoin():
                to_left, above = _split(predicates, node.left.output_set)
                return filtered(with_inputs(node, [self.push(node.left, to_left), self.push(node.right, [])]), above)
            case TopPerGroup():
                return self._through(node, {ref: ref for ref in node.partition if isinstance(ref, Ref)}, predicates)
            case Window():
                common = set.intersection(*(set(window.partition) for _, window in node.calls))
                return self._through(node, {ref: ref for ref in common if isinstance(ref, Ref)}, predicates)
            case Union():
                renamings = (dict(zip(node.columns, branch.output, strict=True)) for branch in node.branches)
                copies = ([substitute(each, renaming) for each in predicates] for renaming in renamings)
                return with_inputs(node, list(map(self.push, node.branches, copies)))
        return filtered(self.descend(node), predicates)

    def _through(self, node: Node, definitions: Mapping[Ref, Expr], predicates: list[Expr]) -> Node:
        """Predicates on just these columns go below the node, in terms of their definitions."""
        below, above = [], []
        substitution = _Substitution(definitions)
        for predicate in predicates:
            if refs(predicate) <= definitions.keys() and substitution.growth(predicate) <= _LARGEST_SUBSTITUTION:
                below.append(substitution.apply(predicate))
            else:
                above.append(predicate)
        return filtered(with_inputs(node, [self.push(node.inputs[0], conjuncts(below))]), above)

    def _join(self, node: Join, predicates: list[Expr]) -> Node:
        if node.mark is not None:
            for test, value in ((node.mark, TRUE), (negate(node.mark), FALSE)):
                if test in predicates:
                    decided = replace(node, kind="semi" if value == TRUE else "anti", mark=None)
                    rest = conjuncts(replace_columns(each, {node.mark: value}) for each in predicates)
                    return extend(self._join(decided, rest), [(node.mark, value)])
        probe, build = node.left.output_set, node.right.output_set
        kind = _simplest_kind(node, predicates, build)
        conditions = conjuncts([*join_conditions(node), *(predicates if kind == "inner" else ())])
        to_left, above = ([], []) if kind == "inner" else _split(predicates, probe)
        carried = _carried(conditions, to_left)
        conditions += carried if kind in ("inner", "semi") else _split(carried, build)[0]
        if kind in ("inner", "semi"):
            own, conditions = _split(conditions, probe)
            to_left += own + _implied(conditions, probe)
        to_right, conditions = _split(conditions, build)
        left = self.push(node.left, conjuncts(to_left + _implied(above, probe)))
        right = self.push(node.right, conjuncts(to_right + _implied(conditions, build)))
        if kind == "anti" and is_empty(right):
            return filtered(left, above)
        if node.mark is not None and is_empty(right):
            return self.push(extend(left, [(node.mark, FALSE)]), above)
        return filtered(Join(kind, left, right, *find_keys(conditions, left, right), node.mark), above)


def _simplest_kind(node: Join, predicates: list[Expr], build: AbstractSet[Ref]) -> JoinKind:
    kind = node.kind
    if kind == "single" and matches_at_most_once(node):
        kind = "left"
    always_matches = not node.keys and not node.residual and has_one_row(node.right)
    if kind == "left" and (always_matches or any(rejects_nulls(each, build) for each in predicates)):
        return "inner"
    return kind


def _split(predicates: Sequence[Expr], columns: AbstractSet[Ref]) -> tuple[list[Expr], list[Expr]]:
    """The predicates that read only these columns, and the others."""
    within: list[Expr] = []
    beyond: list[Expr] = []
    for predicate in predicates:
        (within if refs(predicate) <= columns else beyond).append(predicate)
    return within, beyond


def _implied(predicates: Sequence[Expr], columns: AbstractSet[Ref]) -> list[Expr]:
    """Where every arm of an OR restricts these columns, the OR of those restrictions."""
    implied = []
    for predicate in predicates:
        if type(predicate) is Call and predicate.name == "or" and len(arms := predicate.args) > 1:
            own = [[t for t in terms("and", arm) if refs(t) <= columns and not can_raise(t)] for arm in arms]
            if all(own):
                implied.append(call("or", [call("and", arm) for arm in own]))
    return implied


def _carried(conditions: Sequence[Expr], probe_filters: Sequence[Expr]) -> list[Expr]:
    """A column's comparisons with constants, for each column that the join equates with it."""
    equated: dict[Expr, list[Ref]] = {}
    for each in conditions:
        if isinstance(each, Call) and each.name == "=":
            first, second = each.args
            if isinstance(first, Ref) and isinstance(second, Ref):
                equated.setdefault(first, []).append(second)
                equated.setdefault(second, []).append(first)
    if not equated:
        return []
    return [
        Call(predicate.name, (other, predicate.args[1]), predicate.type)
        for predicate in (*conditions, *probe_filters)
        if isinstance(predicate, Call) and predicate.name in MIRRORED and is_fixed(predicate.args[1])
        for other in equated.get(predicate.args[0], ())
    ]


class _Substitution:
    """Puts definitions in place of columns. A part that several predicates have in common is visited once."""

    def __init__(self, definitions: Mapping[Ref, Expr]) -> None:
        self._definitions = definitions
        self._growths: dict[Expr, int] = {}
        self._results: dict[Call, Expr] = {}

    def growth(self, expr: Expr) -> int:
        """How many terms `apply` would add."""
        if not isinstance(expr, Call | Ref):
            return 0
        if expr not in self._growths:
            if isinstance(expr, Ref):
                self._growths[expr] = len(list(walk(self._definitions[expr]))) - 1
            else:
                self._growths[expr] = sum(map(self.growth, expr.args))
        return self._growths[expr]

    def apply(self, expr: Expr) -> Expr:
        """Substitutes, then simplifies."""
        if not isinstance(expr, Call):
            return self._definitions[expr] if isinstance(expr, Ref) else expr
        if expr not in self._results:
            self._results[expr] = call(expr.name, list(map(self.apply, expr.args)), expr.type)
        return self._results[expr]
