"""ASOF and range joins, which search a sorted build side."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace

from massively_duck.codegen.pipeline import Pipeline, Row, internal_ref
from massively_duck.physical.appending import materialise
from massively_duck.physical.builder import PlanBuilder
from massively_duck.physical.join_index import keys_of
from massively_duck.physical.joining import Probe
from massively_duck.physical.sorted_index import SortedIndex
from massively_duck.physical.windows.lowering import window
from massively_duck.plan.cardinality import Estimator
from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.expressions import AggregateCall, SortKey
from massively_duck.plan.intervals import Bound, interval_of
from massively_duck.plan.logic import MIRRORED
from massively_duck.plan.operators import AsofJoin, Join, Window, WindowCall

# With fewer rows to a key, trying them all is quicker than the sort.
SORTED_FROM_ROWS = 32


def asof_join(
    plan: PlanBuilder, site: Hashable, node: AsofJoin, probe: Pipeline, build: Pipeline, estimator: Estimator
) -> Pipeline:
    (sought, built), matches = node.inequality.args, node.as_left_join()
    build = _dense(plan, site, matches, build, estimator)
    index = SortedIndex(plan, matches, probe, build, Bound(built, MIRRORED[node.inequality.name], sought))
    return Probe(matches, index, index.sorted).attach(probe).labelled(f"ASOF join ({index.label})")


def range_join(
    plan: PlanBuilder, site: Hashable, node: Join, probe: Pipeline, build: Pipeline, estimator: Estimator
) -> Pipeline | None:
    """None for a join that is better served, or only served, by trying all rows with the probe's keys."""
    interval, keys = interval_of(node), [key.right for key in node.keys]
    if not interval or estimator.rows(node.right) < SORTED_FROM_ROWS * estimator.distinct(node.right, keys):
        return None
    (start, end), indexed, roll_back = interval, node, plan.checkpoint()
    try:
        if start.built != end.built:
            # Intervals are sorted by their starts. None can match until the greatest end so far reaches far enough.
            if keys_of(plan, node, probe, Row.trial(plan, build)).ranges is None:
                return None
            reach = replace(internal_ref(), type=end.built.type)
            greatest, order = AggregateCall("max", (end.built,), reach.type), (SortKey(start.built, False, False),)
            reaching = Window(node.right, ((reach, WindowCall(greatest, tuple(keys), order)),))
            build, end = window(plan, (site, "reach"), build, reaching, estimator), end._replace(built=reach)
            indexed = replace(node, right=reaching)
        index = SortedIndex(plan, indexed, probe, _dense(plan, site, indexed, build, estimator), start, end)
    except NotAccelerated:
        roll_back()
        return None
    return Probe(node, index, index.sorted).attach(probe).labelled(f"{node.kind} join ({index.label})")


def _dense(plan: PlanBuilder, site: Hashable, join: Join, build: Pipeline, estimator: Estimator) -> Pipeline:
    if not build.steps:
        return build
    return materialise(plan, (site, "build"), build, join.right.output, estimator.rows(join.right))
