"""Which columns of a pipeline provably determine which others."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import field

from massively_duck.plan.expressions import Call, Expr, Ref, refs
from massively_duck.plan.immutable import immutable


def underlying_ref(expr: Expr) -> Ref | None:
    """The column that `expr` tells apart exactly: itself, or what it is an integer cast of."""
    while isinstance(expr, Call) and expr.name == "cast" and expr.type.is_integer and expr.args[0].type.is_integer:
        expr = expr.args[0]
    # Equal floats and intervals can still differ, as 0.0 and -0.0 do.
    return expr if isinstance(expr, Ref) and not expr.type.is_float and expr.type.name != "INTERVAL" else None


@immutable
class Dependencies:
    """Each rule says that some column ids determine others. `row` stands for the identity of a row."""

    row: Hashable = field(default_factory=object)
    rules: tuple[tuple[frozenset[Hashable], frozenset[Hashable]], ...] = ()

    @staticmethod
    def of_source(columns: Iterable[Ref], keys: Iterable[Iterable[Ref]]) -> Dependencies:
        known = Dependencies()
        known = known.adding([known.row], [ref.id for ref in columns])
        for key in keys:
            known = known.adding([ref.id for ref in key], [known.row])
        return known

    def adding(self, given: Iterable[Hashable], determined: Iterable[Hashable]) -> Dependencies:
        return Dependencies(self.row, (*self.rules, (frozenset(given), frozenset(determined))))

    def computing(self, target: Ref, expr: Expr) -> Dependencies:
        known = self.adding([ref.id for ref in refs(expr)], [target.id])
        source = underlying_ref(expr)
        return known.adding([target.id], [source.id]) if source else known

    def _closure(self, exprs: Iterable[Expr]) -> set[Hashable]:
        known: set[Hashable] = {ref.id for ref in map(underlying_ref, exprs) if ref}
        while True:
            size = len(known)
            for given, determined in self.rules:
                if given <= known:
                    known |= determined
            if len(known) == size:
                return known

    def are_unique(self, exprs: Iterable[Expr]) -> bool:
        return self.row in self._closure(exprs)

    def determine(self, exprs: Iterable[Expr], other: Expr) -> bool:
        return {ref.id for ref in refs(other)} <= self._closure(exprs)
