"""A fragment over one table, apart from the constants that its filter compares with.

Fragments of one pattern launch the same kernels, so a new one can play an earlier one's tape, its precedent.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from massively_duck.kernels.late import LateConst
from massively_duck.plan.expressions import Call, Const, Expr
from massively_duck.plan.logic import MIRRORED
from massively_duck.plan.operators import Filter, Node, Scan, Shared, Unary


class Pattern(NamedTuple):
    """`blank` is the fragment without the values of `constants`. It is a key, and is never run."""

    blank: Node
    constants: list[Const]


def pattern_of(root: Node) -> Pattern:
    return Pattern(*_numbered(root, lambda constant, place: LateConst(None, constant.type, place)))


def with_late_constants(root: Node) -> Node:
    """The same fragment, with each of its pattern's constants marked by its place."""
    return _numbered(root, lambda constant, place: LateConst(constant.value, constant.type, place))[0]


def _numbered(root: Node, mark: Callable[[Const, int], LateConst]) -> tuple[Node, list[Const]]:
    constants: list[Const] = []

    def in_predicate(expr: Expr) -> Expr:
        if not isinstance(expr, Call):
            return expr
        if expr.name in ("and", "or"):
            return Call(expr.name, tuple(map(in_predicate, expr.args)), expr.type)
        if expr.name in MIRRORED:
            left, right = expr.args
            if isinstance(right, Const) and right.value is not None and not isinstance(left, Const):
                constants.append(right)
                return Call(expr.name, (left, mark(right, len(constants) - 1)), expr.type)
        return expr

    def in_node(node: Node) -> Node:
        if isinstance(node, Filter) and isinstance(node.input, Scan):
            return Filter(node.input, tuple(map(in_predicate, node.predicates)))
        if not isinstance(node, Unary) or isinstance(node, Shared):
            return node
        below = in_node(node.input)
        return replace(node, input=below) if constants else node

    return in_node(root), constants
