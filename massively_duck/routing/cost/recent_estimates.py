"""A plan's last few cost estimates, each of which serves any constants that select about as many rows."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from massively_duck.engine.program import QueryProgram
from massively_duck.physical.selectivity import Selectivity, Shares, are_near
from massively_duck.plan.expressions import Parameter, ParameterValues
from massively_duck.plan.names import TableName
from massively_duck.plan.operators import TopK
from massively_duck.plan.query import QueryPlan
from massively_duck.plan.traverse import nodes
from massively_duck.routing.cost.estimate import Conditions, CostEstimate, estimate_cost, straddling_rows
from massively_duck.routing.cost.table_facts import resident_columns, table_facts
from massively_duck.sources.source import Source
from massively_duck.storage.residency import Residency

MOST_ESTIMATES = 8

# An estimate is kept while the rows that zone maps must read stay within this factor. A range's ends lie in one zone
# or in two.
_STRADDLING_TOLERANCE = 2.0


@dataclass(slots=True)
class _Kept:
    estimate: CostEstimate
    shares: Shares
    values: ParameterValues  # The latest that it served.


class RecentEstimates:
    """They hold for one set of `conditions`. When those change, the router drops the whole object."""

    def __init__(self, plan: QueryPlan, program: QueryProgram, conditions: Conditions, residency: Residency) -> None:
        self.conditions = conditions
        self._plan, self._program = plan, program
        self._selectivities: list[Selectivity] = []
        self._limits: list[Parameter] = []
        self._kept: tuple[_Kept, ...] = ()  # The newest first.
        self._held = _held(program, residency)

    def hold_under(self, conditions: Conditions, residency: Residency) -> bool:
        """Adopts conditions that differ only by loads and evictions of columns that the plan does not read."""
        is_alike = conditions._replace(generation=self.conditions.generation) == self.conditions
        if not is_alike or any(kept.estimate.missing for kept in self._kept):
            return False
        if _held(self._program, residency) != self._held:
            return False
        self.conditions = conditions
        return True

    @property
    def newest(self) -> CostEstimate | None:
        return self._kept[0].estimate if self._kept else None

    def get(self, values: ParameterValues, sources: Mapping[TableName, Source], residency: Residency) -> CostEstimate:
        """An estimate for these values, made now if none is near enough."""
        known = self._kept
        for kept in known:
            if kept.values is values or kept.values == values:
                return kept.estimate
        if known:
            shares = self._shares(values)
            for kept in known:
                if are_near(shares, kept.shares) and self._straddles_alike(kept.estimate, values, residency):
                    kept.values = values
                    return kept.estimate

        program = self._program
        facts = table_facts(program.columns, self.conditions.versions, sources, residency, values)
        estimate = estimate_cost(self._plan, program, facts, self.conditions, residency.device)
        if values and not known:
            roots = [fragment.root for fragment in program.fragments]
            counts = (node.count for root in roots for node in nodes(root) if isinstance(node, TopK))
            self._limits = [count for count in counts if isinstance(count, Parameter)]
            self._selectivities = [Selectivity(root, facts.statistics) for root in roots]
        self._kept = (_Kept(estimate, self._shares(values), values), *known[: MOST_ESTIMATES - 1])
        return estimate

    def _shares(self, values: ParameterValues) -> Shares:
        """The numbers by which constants change a plan's cost: each filter's selectivity, and each LIMIT."""
        shares: Shares = ()
        for selectivity in self._selectivities:
            shares += selectivity.shares(values)
        for limit in self._limits:
            shares += (max(values[limit.index], 1),)
        return shares

    def _straddles_alike(self, estimate: CostEstimate, values: ParameterValues, residency: Residency) -> bool:
        """Whether zone maps would read about as many rows for these values. Selectivity does not tell."""
        for fragment, before in zip(self._program.fragments, estimate.prunable_rows, strict=True):
            if before is not None:
                tables = resident_columns(fragment.columns, residency)
                rows = straddling_rows(fragment, tables, values)
                if rows is None or max(rows, before) > _STRADDLING_TOLERANCE * min(rows, before):
                    return False
        return True


def _held(program: QueryProgram, residency: Residency) -> list[object]:
    """All that an estimate with nothing missing takes from the residency."""
    tables = resident_columns(program.columns, residency).values()
    serials = [{column.serial for column in table.columns.values()} for table in tables]
    return [serials, [table.rows for table in tables], list(map(residency.pinned, program.columns))]
