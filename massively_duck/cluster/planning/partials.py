"""Gathers the calls of a partial aggregate and of its final one, with shorthands for the expressions between them."""

from __future__ import annotations

from dataclasses import replace

from massively_duck.plan.expressions import AggregateCall, Call, Const, Expr, Ref
from massively_duck.plan.logic import call as apply
from massively_duck.plan.numbering import Numbering
from massively_duck.plan.operators import Aggregate, FrameBound, Node, Project, Window, WindowCall
from massively_duck.plan.types import BOOLEAN, DOUBLE, VARCHAR, SqlType

_LAST_ROW = FrameBound("UNBOUNDED FOLLOWING")


class Partials:
    """Of one aggregate. Equal calls share a column."""

    def __init__(self, node: Aggregate, numbering: Numbering) -> None:
        self.has_keys = bool(node.keys)
        self.keys = numbering.like([expr for _, expr in node.keys])
        self._node, self._numbering = node, numbering
        self._partial: dict[AggregateCall, Ref] = {}
        self._over_group: dict[AggregateCall, Ref] = {}
        self._final: dict[AggregateCall, Ref] = {}

    def partial(self, call: AggregateCall) -> Ref:
        """The call's result in one partition."""
        return self._column(self._partial, call)

    def over_group(self, name: str, value: Expr, result: SqlType) -> Ref:
        """An aggregate of all partitions' results for a group, beside each of them."""
        return self._column(self._over_group, AggregateCall(name, (value,), result))

    def merged(self, call: AggregateCall) -> Ref:
        return self._column(self._final, call)

    def final(self, name: str, value: Expr, result: SqlType) -> Ref:
        return self.merged(AggregateCall(name, (value,), result, may_cancel=False))

    def partial_over(self, rows: Node) -> Aggregate:
        keys = tuple((key, expr) for key, (_, expr) in zip(self.keys, self._node.keys, strict=True))
        return Aggregate(rows, keys, _pairs(self._partial))

    def final_over(self, rows: Node, results: list[Expr]) -> Node:
        """With the original's columns. `results` has an expression for each of its calls."""
        if self._over_group:
            calls = ((ref, WindowCall(call, self.keys, (), end=_LAST_ROW)) for call, ref in self._over_group.items())
            rows = Window(rows, tuple(calls))
        keys = tuple((ref, key) for (ref, _), key in zip(self._node.keys, self.keys, strict=True))
        values = (*(ref for ref, _ in keys), *results)
        grouped = replace(self._node, input=rows, keys=keys, aggregates=_pairs(self._final))
        return Project(grouped, tuple(zip(self._node.output, values, strict=True)))

    def _column(self, known: dict[AggregateCall, Ref], call: AggregateCall) -> Ref:
        if call not in known:
            known[call] = self._numbering.column(call.type)
        return known[call]


def _pairs(calls: dict[AggregateCall, Ref]) -> tuple[tuple[Ref, AggregateCall], ...]:
    return tuple((ref, call) for call, ref in calls.items())


def real(value: float | None) -> Const:
    return Const(None if value is None else float(value), DOUBLE)


def function(name: str, *args: Expr) -> Call:
    return Call(name, args, DOUBLE)


def compare(name: str, left: Expr, right: Expr) -> Call:
    return Call(name, (left, right), BOOLEAN)


def present(value: Expr) -> Expr:
    return apply("is_not_null", [value])


def both(*conditions: Expr | None) -> Expr | None:
    """As a call's `filter`."""
    given = [condition for condition in conditions if condition is not None]
    return apply("and", given) if given else None


def fail_if(condition: Expr, message: str, otherwise: Expr) -> Expr:
    """The failure leaves the query to DuckDB."""
    return Call(
        "case", (condition, Call("error", (Const(message, VARCHAR),), otherwise.type), otherwise), otherwise.type
    )
