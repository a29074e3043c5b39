"""Whether a query goes to the cluster, stays local, or is left to DuckDB while its shards are not resident."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import NamedTuple

from massively_duck.cluster.cluster import MOST_SHARD_ROWS, Arrangement, Cluster, ClusterPlan, ClusterProgram
from massively_duck.cluster.planning.stages import describe_stages
from massively_duck.cluster.tables import Need
from massively_duck.engine.faults import without_traceback
from massively_duck.plan.decline import NotAccelerated
from massively_duck.routing.choice import LOAD_MARGIN, WORDING, is_doubted
from massively_duck.routing.cluster_keys import KeyChooser
from massively_duck.routing.cost.cluster import ROUND_MS, TASK_MS, cluster_ms, load_ms
from massively_duck.routing.cost.estimate import CostEstimate, MissingColumns
from massively_duck.routing.credits import LoadCredits
from massively_duck.routing.decision import CLUSTER, DUCKDB, KERNEL, ZONEMAP, Decision
from massively_duck.routing.payback import LEVERAGE, more_runs
from massively_duck.routing.prepared import Prepared
from massively_duck.routing.query import PlannedQuery
from massively_duck.routing.router import Router, job_of


class ClusterChoice(NamedTuple):
    """The reasons are those of a local choice. `missing` has what each load would take, on the workers."""

    route: str  # `kernel` on the cluster, or `duckdb`.
    reason: str
    arrangement: Arrangement
    model_ms: float  # Before feedback.
    missing: Sequence[MissingColumns] = ()
    saving_ms: float = 0.0

    @property
    def lacking(self) -> list[Need]:
        names = {missing.name for missing in self.missing}
        return [need for need in self.arrangement.needs if need.source.name in names]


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
        self._credits = LoadCredits(router.engine.residency.tasks.awaited)  # The client's columns have other accounts.
        self.keys = KeyChooser(cluster, self._credits)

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
        arrangement = self.cluster.arrange(prepared.columns, query.sources, versions, self.program(prepared).shard_key)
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
        decision.upfront_ms = sum(table.load_ms for table in missing)
        if is_requested:
            choice = choice._replace(reason="requested")
        elif (failure := prepared.program.failure) is not None:
            raise without_traceback(failure.refusal)
        elif missing:
            choice, decision.queries_until_load = self._load_or_go_without(choice, own_ms, duckdb_ms)
        elif is_doubted(prepared.feedback, CLUSTER, own_ms, duckdb_ms):
            choice = choice._replace(route=DUCKDB, reason="retry")
        decision.route, decision.reason, decision.wording = choice.route, choice.reason, WORDING[choice.reason]
        if choice.route == KERNEL:
            decision.device, decision.workers = arrangement.workers[0].device, len(set(arrangement.workers))
        return choice

    def price(self, query: PlannedQuery, arrangement: Arrangement, estimate: CostEstimate) -> _Priced:
        known = self._priced.get(query.prepared)
        plan = self.cluster.plan(self.program(query.prepared), arrangement, query.values)
        if known is None or known.plan is not plan:
            ms = cluster_ms(plan, arrangement, query.sources, estimate.conditions)
            steps = [describe_stages(each.stages, len(arrangement.workers)) for each in plan.fragments]
            known = self._priced[query.prepared] = _Priced(plan, ms, steps)
        return known

    def check(self, query: PlannedQuery, estimate: CostEstimate, *, waits: bool) -> bool:
        """Raises the `NotAccelerated` that the workers are expected to meet, before they load anything.

        Unless it `waits`, it is False until the answer has come. No one engine could judge the very largest tables.
        """
        engine, job = self.router.engine, job_of(query, estimate, KERNEL)
        rows = max(query.sources[name].estimated_rows() for name in query.prepared.columns)
        if rows > MOST_SHARD_ROWS or not engine.device.runs_kernels:
            return True
        if waits:
            engine.predict(job, query.sources)
        return waits or engine.predict_later(job, query.sources)

    def settle(self, choice: ClusterChoice) -> None:
        """Credits the missing tables with what DuckDB's answer forgoes, or spends their credit on a load."""
        if choice.reason == "not_resident":
            self._credits.credit(choice.missing, choice.saving_ms)
        elif choice.reason != "small_gain":
            for missing in choice.missing:
                self._credits.buy(missing)
        for need in choice.arrangement.needs if choice.route == KERNEL else ():
            self._credits.repay(need.source.name, max(choice.saving_ms, 0.0))

    def pass_over(self, prepared: Prepared, own_ms: float, spent_ms: float) -> None:
        """Notes a run elsewhere. Slow runs on the cluster are forgotten once enough time has gone by to try again."""
        feedback = prepared.feedback
        if feedback.factors.get(CLUSTER, self.router.learner.corrections.overall[CLUSTER]) > 1:
            feedback.passed_over_ms += spent_ms
            if feedback.is_retry_due(own_ms, spent_ms):
                feedback.forget(CLUSTER)
                feedback.factors[CLUSTER] = 1.0

    def _missing(self, arrangement: Arrangement, estimate: CostEstimate) -> list[MissingColumns]:
        tables, missing = self.cluster.tables, []
        for need in arrangement.needs:
            source, (names, share) = need.source, tables.missing(need, arrangement.workers)
            if share:
                each_ms = share * load_ms(need, names, arrangement, estimate.conditions) / max(len(names), 1)
                pins, column_ms = tables.pins.get(source.name), dict.fromkeys(names or [""], each_ms)
                pinned = pins is not None and need.columns <= pins
                missing.append(MissingColumns(source.name, need.version, column_ms, pinned, False, source.background))
        return missing

    def _load_or_go_without(
        self, choice: ClusterChoice, own_ms: float, duckdb_ms: float
    ) -> tuple[ClusterChoice, int | None]:
        """Workers read files at no cost to the caller, so those are loaded early. Sent rows must first be earned."""
        needs, is_loading = choice.lacking, self.router.engine.residency.loading
        if any(is_loading(need.source.name) for need in needs):
            return choice._replace(route=DUCKDB, reason="loading"), 0
        if duckdb_ms < LOAD_MARGIN * own_ms:
            return choice._replace(route=DUCKDB, reason="small_gain"), None
        if sum(missing.load_ms for missing in choice.missing) + own_ms < duckdb_ms:
            return choice, None
        owed_ms = 0.0
        for need, missing in zip(needs, choice.missing, strict=True):
            balance = self._credits.balance(() if missing.pinned else [missing])
            is_early = need.source.kind in ("parquet", "csv") and not balance.is_wary
            owed_ms += balance.price_ms / (LEVERAGE if is_early else 1.0) - balance.credit_ms
        if runs := more_runs(owed_ms, choice.saving_ms):
            return choice._replace(route=DUCKDB, reason="not_resident"), runs
        if all(need.source.background for need in needs):
            return choice._replace(route=DUCKDB, reason="loading"), 0
        return choice._replace(reason="load_due"), 0
