"""Whether a query goes to the cluster, stays local, or is left to DuckDB while its shards are not resident."""

from __future__ import annotations

import math
import weakref
from collections.abc import Sequence
from typing import NamedTuple

from massively_duck.cluster.cluster import Arrangement, Cluster, ClusterPlan, ClusterProgram
from massively_duck.cluster.planning.stages import describe_stages
from massively_duck.cluster.tables import Need
from massively_duck.engine.faults import without_traceback
from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.names import TableName
from massively_duck.routing.choice import DOUBT, LEAST_DOUBTED_MS, LOAD_MARGIN, WORDING
from massively_duck.routing.cost.cluster import ROUND_MS, TASK_MS, cluster_ms, load_ms
from massively_duck.routing.cost.estimate import CostEstimate
from massively_duck.routing.decision import CLUSTER, DUCKDB, KERNEL, ZONEMAP, Decision
from massively_duck.routing.feedback import RETRY_AFTER
from massively_duck.routing.payback import LEVERAGE
from massively_duck.routing.prepared import Prepared
from massively_duck.routing.query import PlannedQuery
from massively_duck.routing.router import Router

MOST_CREDITS = 1024


class ClusterChoice(NamedTuple):
    """The reasons are those of a local choice. `missing` has what each load would take."""

    route: str  # `kernel` on the cluster, or `duckdb`.
    reason: str
    arrangement: Arrangement
    model_ms: float  # Before feedback.
    missing: Sequence[tuple[Need, float]] = ()
    saving_ms: float = 0.0


class _Priced(NamedTuple):
    plan: ClusterPlan
    ms: float
    steps: list[str]


class ClusterRouter:
    """`choose` changes nothing, so `explain` and a real query share it."""

    def __init__(self, router: Router, cluster: Cluster) -> None:
        self.router, self.cluster = router, cluster
        self._programs: weakref.WeakKeyDictionary[Prepared, ClusterProgram] = weakref.WeakKeyDictionary()
        self._priced: weakref.WeakKeyDictionary[Prepared, _Priced] = weakref.WeakKeyDictionary()
        self._passed_over_ms: weakref.WeakKeyDictionary[Prepared, float] = weakref.WeakKeyDictionary()
        self._credits_ms: dict[tuple[TableName, int], float] = {}  # By table and lineage.

    def program(self, prepared: Prepared) -> ClusterProgram:
        if (program := self._programs.get(prepared)) is None:
            program = self._programs[prepared] = ClusterProgram(prepared.plan.fragments, prepared.columns)
        return program

    def choose(self, query: PlannedQuery, estimate: CostEstimate, decision: Decision) -> ClusterChoice | None:
        """None if the query stays local. Raises `NotAccelerated` if the cluster is wanted and cannot be used."""
        prepared, corrections = query.prepared, self.router.learner.corrections
        factors = corrections.overall | prepared.feedback.factors
        times = {route: ms * factors[route] for route, ms in estimate.run_ms.items()}
        duckdb_ms, is_requested = times[DUCKDB], query.route == KERNEL
        if query.route == ZONEMAP or (duckdb_ms < ROUND_MS + TASK_MS and not is_requested):
            return None
        versions = dict(zip(prepared.columns, estimate.conditions.versions, strict=True))
        arrangement = self.cluster.arrange(prepared.columns, query.sources, versions)
        try:
            priced = self.price(query, arrangement, estimate)
        except NotAccelerated:
            return None
        proof_ms = sum(query.sources[name].proof_ms(columns) for name, columns in prepared.columns.items())
        own_ms, missing = priced.ms * factors[CLUSTER] + proof_ms, self._missing(arrangement, estimate)
        # Columns that only the workers have, or that only they have room for, are not loaded here as well.
        has_rival = not estimate.missing or (missing and estimate.obstacle is None)
        if not is_requested and own_ms > (min(times.values()) if has_rival else duckdb_ms):
            decision.estimates_ms = {CLUSTER: own_ms}
            return None

        choice = ClusterChoice(KERNEL, "cheapest", arrangement, priced.ms, missing, duckdb_ms - own_ms)
        decision.estimates_ms, decision.steps = {KERNEL: own_ms, DUCKDB: duckdb_ms}, priced.steps
        decision.upfront_ms = sum(ms for _, ms in missing)
        if is_requested:
            choice = choice._replace(reason="requested")
        elif (failure := prepared.program.failure) is not None:
            raise without_traceback(failure.refusal)
        elif missing:
            choice, decision.queries_until_load = self._load_or_go_without(choice, own_ms, duckdb_ms)
        elif DUCKDB not in prepared.feedback.samples and _is_doubted(own_ms, factors[CLUSTER], duckdb_ms):
            choice = choice._replace(route=DUCKDB, reason="retry")
        decision.route, decision.reason, decision.wording = choice.route, choice.reason, WORDING[choice.reason]
        if choice.route == KERNEL:
            decision.device, decision.workers = arrangement.workers[0].device, len(set(arrangement.workers))
        return choice

    def price(self, query: PlannedQuery, arrangement: Arrangement, estimate: CostEstimate) -> _Priced:
        program, known = self.program(query.prepared), self._priced.get(query.prepared)
        plan = self.cluster.plan(program, arrangement, query.values)
        if known is None or known.plan is not plan:
            ms = cluster_ms(program, plan, arrangement, query.sources, estimate.conditions)
            steps = [describe_stages(each.stages, len(arrangement.workers)) for each in plan.fragments]
            known = self._priced[query.prepared] = _Priced(plan, ms, steps)
        return known

    def credit(self, choice: ClusterChoice) -> None:
        """Shares what DuckDB's answer forgoes among the missing tables, or spends their credit on a load."""
        total_ms, credits = sum(ms for _, ms in choice.missing), self._credits_ms
        for need, ms in choice.missing:
            key = need.source.name, need.version.lineage
            earned_ms = credits.pop(key, 0.0)
            if choice.reason == "not_resident":
                credits[key] = earned_ms + choice.saving_ms * ms / total_ms
        for key in list(credits)[:-MOST_CREDITS]:
            credits.pop(key, None)

    def pass_over(self, prepared: Prepared, own_ms: float, spent_ms: float) -> None:
        """Notes a run elsewhere. Slow runs on the cluster are forgotten once enough time has gone by to try again."""
        feedback = prepared.feedback
        if feedback.factors.get(CLUSTER, self.router.learner.corrections.overall[CLUSTER]) > 1:
            total_ms = self._passed_over_ms[prepared] = self._passed_over_ms.get(prepared, 0.0) + spent_ms
            if total_ms > RETRY_AFTER * max(own_ms - spent_ms, spent_ms / 2):
                feedback.forget(CLUSTER)
                feedback.factors[CLUSTER], self._passed_over_ms[prepared] = 1.0, 0.0

    def _missing(self, arrangement: Arrangement, estimate: CostEstimate) -> list[tuple[Need, float]]:
        lacking = ((need, *self.cluster.tables.missing(need, arrangement.workers)) for need in arrangement.needs)
        conditions = estimate.conditions
        return [
            (need, share * load_ms(need, names, arrangement, conditions)) for need, names, share in lacking if share
        ]

    def _load_or_go_without(
        self, choice: ClusterChoice, own_ms: float, duckdb_ms: float
    ) -> tuple[ClusterChoice, int | None]:
        """Workers read files at no cost to the caller, so those are loaded early. Sent rows must first be earned."""
        needs, is_loading = [need for need, _ in choice.missing], self.router.engine.residency.loading
        if any(is_loading(need.source.name) for need in needs):
            return choice._replace(route=DUCKDB, reason="loading"), 0
        if duckdb_ms < LOAD_MARGIN * own_ms:
            return choice._replace(route=DUCKDB, reason="small_gain"), None
        price_ms = owed_ms = 0.0
        for need, ms in choice.missing:
            price_ms += ms
            pinned = self.cluster.tables.pins.get(need.source.name)
            if pinned is None or not need.columns <= pinned:
                due_ms = ms / LEVERAGE if need.source.kind in ("parquet", "csv") else ms
                owed_ms += due_ms - self._credits_ms.get((need.source.name, need.version.lineage), 0.0)
        if price_ms + own_ms < duckdb_ms:
            return choice, None
        if runs := max(math.ceil(owed_ms / choice.saving_ms) - 1, 0):
            return choice._replace(route=DUCKDB, reason="not_resident"), runs
        if all(need.source.background for need in needs):
            return choice._replace(route=DUCKDB, reason="loading"), 0
        return choice._replace(reason="load_due"), 0


def _is_doubted(own_ms: float, factor: float, duckdb_ms: float) -> bool:
    """Whether the cluster has been so much slower than estimated that DuckDB is worth timing."""
    return factor > DOUBT and LEAST_DOUBTED_MS < duckdb_ms < DOUBT * own_ms
