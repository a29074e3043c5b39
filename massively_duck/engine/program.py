"""What the engine keeps of a logical plan between runs. It holds no column, so it keeps none from being freed."""

from __future__ import annotations

import time
import weakref
from collections.abc import Sequence
from typing import NamedTuple

from massively_duck.engine.executor import Executor, Tables
from massively_duck.engine.faults import TRANSIENT, without_traceback
from massively_duck.engine.feasibility import Feasibility
from massively_duck.engine.zone_route import ZoneProgram
from massively_duck.physical.plan import PhysicalPlan
from massively_duck.physical.variants import FragmentPlans, Priced
from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.evaluator import Evaluator
from massively_duck.plan.expressions import ParameterValues
from massively_duck.plan.names import TableName
from massively_duck.plan.query import Fragment

ZONE_STEPS = "1. add up the zone maps, and read the zones that straddle the filter"


class Failure(NamedTuple):
    """A load, compilation or run that went wrong, and the time that it wasted."""

    refusal: NotAccelerated
    wasted_ms: float


class FragmentProgram:
    """The two ways to compute one fragment: `plans` for kernels, and `zones` unless `zone_decline` says why not."""

    def __init__(self, fragment: Fragment) -> None:
        self.root, self.columns = fragment.root, fragment.columns
        self.plans = FragmentPlans(fragment.root)
        self.zones: ZoneProgram | None = None
        self.zone_decline: NotAccelerated | None = None
        try:
            self.zones = ZoneProgram(fragment.root)
        except NotAccelerated as decline:
            self.zone_decline = without_traceback(decline)
        self.straddled_rows: int | None = None  # What zone maps had to read when the columns were last resident.
        # The last lowering's decline, and the columns, settings and values that it was for.
        self.decline: tuple[NotAccelerated, list[object]] | None = None
        self.steps = ""  # The latest physical plan, as text.
        self._described: weakref.ref[PhysicalPlan] | None = None

    def lower(
        self, executor: Executor, tables: Tables, values: ParameterValues, evaluator: Evaluator, priced: Priced | None
    ) -> PhysicalPlan:
        """The plan that a run would start with. Raises `NotAccelerated`, at once if the same request did before."""
        serials = {column.serial for table in tables.values() for column in table.columns.values()}
        key, known = [serials, evaluator.settings, values], self.decline
        if known is not None and known[1] == key:
            raise without_traceback(known[0])
        try:
            plan = executor.plan(self.plans, tables, values, evaluator, priced)
        except NotAccelerated as decline:
            if decline.reason not in TRANSIENT:
                self.decline, self.steps, self._described = (without_traceback(decline), key), "", None
            raise
        self.decline = None
        self.keep_steps(plan)
        return plan

    def keep_steps(self, plan: PhysicalPlan) -> None:
        """Keeps a plan's text for decisions to show. They cannot keep the plan, which holds columns' dictionaries."""
        if self._described is None or self._described() is not plan:
            self.steps, self._described = plan.describe(), weakref.ref(plan)


class QueryProgram:
    """A query's fragments, and how far their kernels have come."""

    def __init__(self, fragments: Sequence[Fragment]) -> None:
        self.fragments = tuple(map(FragmentProgram, fragments))
        self.columns: dict[TableName, frozenset[str]] = {}
        for fragment in fragments:
            for name, columns in fragment.columns.items():
                self.columns[name] = self.columns.get(name, frozenset()) | columns
        self.feasibility = Feasibility(fragments, self.columns, by_zones=False)
        self.zone_feasibility = Feasibility(fragments, self.columns, by_zones=True)
        self.zone_decline = next((each.zone_decline for each in self.fragments if each.zone_decline), None)
        self.has_run = False  # As kernels, with no failure since. The next run then has nothing to set up.
        self.is_compiled = False  # The last such run was wholly of the compiled tier.
        self.is_compiling = False  # In the background.
        self.failure: Failure | None = None  # The latest, until the router wants another try.

    @property
    def was_declined(self) -> bool:
        """Whether the last attempt to lower some fragment failed."""
        return any(fragment.decline for fragment in self.fragments)

    def record_failure(self, refusal: NotAccelerated, started: float) -> None:
        """Keeps the failure of an attempt that began at `started`, unless it says nothing of the next attempt."""
        if refusal.reason not in TRANSIENT:
            self.failure = Failure(refusal, (time.perf_counter() - started) * 1e3)
            self.has_run = self.is_compiled = False

    def steps(self, by_zones: Sequence[bool]) -> list[str]:
        """Each fragment's physical plan as text, which is empty for one that has not been lowered."""
        return [ZONE_STEPS if zones else each.steps for each, zones in zip(self.fragments, by_zones, strict=True)]
