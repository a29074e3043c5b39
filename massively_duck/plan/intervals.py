"""Recognises a range join: one whose conditions bound values of the build side from above and from below."""

from __future__ import annotations

from typing import NamedTuple

from massively_duck.plan.expressions import Call, Expr, refs
from massively_duck.plan.logic import MIRRORED
from massively_duck.plan.operators import Join


class Bound(NamedTuple):
    """The comparison `built name sought`, of a value of the build side with one of the probe side."""

    built: Expr
    name: str
    sought: Expr


class Interval(NamedTuple):
    """A match begins before one value of the probe side, and ends after another."""

    start: Bound
    end: Bound

    @property
    def holds_a_point(self) -> bool:
        return self.start.sought == self.end.sought and self.start.built != self.end.built


def interval_of(join: Join) -> Interval | None:
    if len(join.residual) < 2:
        return None
    bounds = [bound for condition in join.residual if (bound := _bound(condition, join))]
    pairs = [Interval(start, end) for start in bounds if "<" in start.name for end in bounds if ">" in end.name]
    # A point between two ends says more than two unrelated comparisons.
    return max(pairs, key=lambda pair: pair.start.built == pair.end.built or pair.holds_a_point, default=None)


def _bound(condition: Expr, join: Join) -> Bound | None:
    if isinstance(condition, Call) and condition.name in ("<", "<=", ">", ">="):
        first, second = condition.args
        for bound in (Bound(first, condition.name, second), Bound(second, MIRRORED[condition.name], first)):
            built, sought = refs(bound.built), refs(bound.sought)
            if built and sought and built <= join.right.output_set and sought <= join.left.output_set:
                return bound
    return None
