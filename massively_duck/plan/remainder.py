"""The operators that only ever lie above the cut, where DuckDB runs them."""

from __future__ import annotations

from massively_duck.plan.expressions import Expr, Parameter, Ref, SortKey
from massively_duck.plan.immutable import immutable
from massively_duck.plan.operators import Leaf, Unary


@immutable
class FragmentResult(Leaf):
    """The rows that come back from below the cut."""

    index: int


@immutable
class Sort(Unary):
    order: tuple[SortKey, ...]


@immutable
class Limit(Unary):
    count: int | Parameter | None
    offset: int | Parameter


@immutable
class DistinctOn(Unary):
    """The first row, in `order`, for each value of `keys`."""

    keys: tuple[Expr, ...]
    order: tuple[SortKey, ...]


@immutable
class Unnest(Unary):
    """Repeats each row for the elements of these lists, taken side by side."""

    lists: tuple[tuple[Ref, Expr], ...]

    def _output(self) -> tuple[Ref, ...]:
        return (*self.input.output, *(ref for ref, _ in self.lists))


@immutable
class LateralSeries(Unnest):
    """`range` or `generate_series` of expressions, as it is imported from FROM. See `passes.generate_series`."""
