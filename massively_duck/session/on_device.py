"""Picks the plan by which kernels make a query's final rows, for a caller who wants them as arrays."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

from massively_duck.engine.device_rows import ArrayRequest
from massively_duck.plan.expressions import amount_of
from massively_duck.routing.choice import WORDING
from massively_duck.routing.decision import KERNEL, ZONEMAP, Decision
from massively_duck.routing.prepared import Prepared
from massively_duck.session.cache.plan_cache import Planned
from massively_duck.session.results.arrays import Description
from massively_duck.session.settings import CursorEvaluator


class ArrayPlan(NamedTuple):
    planned: Planned[Prepared]
    request: ArrayRequest


def array_plan(planned: Planned[Prepared], route: str, evaluator: CursorEvaluator, is_held: bool) -> ArrayPlan | None:
    """None if the rows are to pass through the host. With `is_held` they may yet be fetched in another way."""
    binding, values = planned
    found = binding.prepared.for_arrays()
    if found is None or route == ZONEMAP:
        return None
    whole, ordering = found
    if whole is not binding.prepared:
        # Zone maps compute nothing above their aggregates, and would be ruled out.
        if route != KERNEL and binding.prepared.program.zone_decline is None:
            return None
        # DuckDB, if it got the sorted rows after all, could shuffle them.
        if is_held and evaluator.environment.values["preserve_insertion_order"] != "true":
            return None
        planned = Planned(replace(binding, prepared=whole, plan=replace(whole.plan, names=binding.plan.names)), values)
    count = None if ordering.count is None else amount_of(ordering.count, values)
    return ArrayPlan(planned, ArrayRequest(ordering.picks, amount_of(ordering.offset, values), count, is_held))


def was_refused(decision: Decision) -> bool:
    """Whether DuckDB was to answer because the plan failed, and not by the router's choice."""
    return decision.reason not in WORDING


def description_of(planned: Planned[Any]) -> Description:
    return [(name, kind, None, None, None, None, None) for name, kind in zip(*planned.binding.schema, strict=True)]
