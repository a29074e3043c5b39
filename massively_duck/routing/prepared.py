"""What routing keeps with each entry of the plan cache."""

from __future__ import annotations

from functools import cached_property

from massively_duck.engine.program import QueryProgram
from massively_duck.physical.support import unsupported
from massively_duck.plan.array_dtypes import ARRAY_DTYPES
from massively_duck.plan.ordering import Ordering
from massively_duck.plan.query import QueryPlan
from massively_duck.plan.whole_query import whole_query
from massively_duck.routing.cost.recent_estimates import RecentEstimates
from massively_duck.routing.feedback import RouteFeedback


class Prepared:
    """One for a plan, whatever its parameters' values. It holds no column, so it keeps none from being freed."""

    def __init__(self, plan: QueryPlan) -> None:
        self.plan = plan
        self.program = QueryProgram(plan.fragments)
        self.columns = self.program.columns
        self.feedback = RouteFeedback()
        self.estimates: RecentEstimates | None = None
        self.expects_arrays = True  # False while its last result from `execute` was held as arrays in vain.

    def for_arrays(self) -> tuple[Prepared, Ordering] | None:
        """The same query with nothing left for DuckDB but to pick columns and rows, if it has only numbers."""
        return self._whole and (self._whole[0] or self, self._whole[1])

    @cached_property
    def _whole(self) -> tuple[Prepared | None, Ordering] | None:
        """None stands for itself, since a reference cycle would keep its device memory."""
        are_numbers = all(kind.name in ARRAY_DTYPES for kind in self.plan.types)
        whole = whole_query(self.plan, unsupported) if are_numbers else None
        if whole is None or (split := whole.after_ordering()) is None:
            return None
        return None if whole is self.plan else Prepared(whole), split[0]
