"""The path of one planned query on a database that has a cluster."""

from __future__ import annotations

import math
from contextlib import suppress
from time import perf_counter

import duckdb

from massively_duck.cluster.cluster import Arrangement, ClusterProgram
from massively_duck.engine.outcome import INTERPRETED
from massively_duck.plan.decline import NotAccelerated
from massively_duck.routing.choice import Choice
from massively_duck.routing.cluster_choice import ClusterChoice, ClusterRouter
from massively_duck.routing.cost.estimate import CostEstimate
from massively_duck.routing.decision import CLUSTER, DUCKDB, KERNEL, Decision
from massively_duck.routing.learning import Observation
from massively_duck.routing.query import PlannedQuery
from massively_duck.routing.router import hold_back, undecided
from massively_duck.session.execution import Execution, ExecutionResult, observe
from massively_duck.sources.source import SourceChanged

# Under `auto` the workers are given so many times DuckDB's estimate, and this time beyond. They may have other work.
PATIENCE, LEAST_PATIENCE_MS = 4.0, 2000.0

_SUMMED = ("rows_scanned", "bytes_scanned", "kernels", "kernels_compiled", "kernel_ms", "compile_ms")


class ClusterExecution:
    """As `Execution`, to which it hands a query that stays local. The workers do everything within `finish`."""

    def __init__(self, router: ClusterRouter, query: PlannedQuery) -> None:
        self._router, self._query, self._began = router, query, perf_counter()
        self._decision = undecided(query)
        self._local: Execution | None = None
        self._estimate: CostEstimate | None = None
        self._choice: ClusterChoice | None = None
        self._refusal: NotAccelerated | None = None
        try:
            self._estimate = router.router.estimate(query)
            self._choice = router.choose(query, self._estimate, self._decision)
            if self._choice is None:
                self._local = Execution(router.router, query)
        except duckdb.InterruptException:
            raise
        except Exception as error:
            self._fall_back(error)
        self.is_running = self._local is not None and self._local.is_running

    def __enter__(self) -> ClusterExecution:
        return self

    def __exit__(self, *_: object) -> None:
        if self._local is not None:
            self._local.__exit__()

    def finish(self) -> ExecutionResult:
        choice, estimate = self._choice, self._estimate
        if self._local is not None:
            result = self._local.finish()
            times = result.decision.estimates_ms
            times |= self._decision.estimates_ms
            if CLUSTER in times and result.decision.route in times:
                self._router.pass_over(self._query.prepared, times[CLUSTER], times[result.decision.route])
            return result
        try:
            if choice is not None and estimate is not None and choice.route == KERNEL:
                return self._run(choice, estimate)
            if choice is not None and estimate is not None:
                _prefetch(self._router, self._query, estimate, choice, self._decision)
        except duckdb.InterruptException:
            raise
        except Exception as error:
            self._fall_back(error)
        if estimate is not None and DUCKDB in self._decision.estimates_ms:
            by_duckdb, is_undisturbed = Choice(DUCKDB, self._decision.reason, DUCKDB), not self._may_be_disturbed()
            prepared = self._query.prepared
            self._decision.observation = Observation(prepared, estimate, by_duckdb, perf_counter(), is_undisturbed)
        return ExecutionResult(self._decision, None, self._refusal)

    def _run(self, choice: ClusterChoice, estimate: CostEstimate) -> ExecutionResult:
        router, query, decision = self._router, self._query, self._decision
        cluster, prepared = router.cluster, query.prepared
        versions = {name: query.sources[name].prove(columns) for name, columns in prepared.columns.items()}
        program = router.program(prepared)

        def arrange() -> Arrangement:
            return cluster.arrange(prepared.columns, query.sources, versions, program.shard_key)

        if choice.missing:
            router.check(query, estimate, waits=True)
        keying_ms = 0.0 if choice.missing else self._shard_by_key(program, choice.arrangement, estimate)
        may_load, started = choice.reason == "requested" or bool(choice.missing), perf_counter()
        was_disturbed = self._may_be_disturbed()
        most_ms = LEAST_PATIENCE_MS + PATIENCE * decision.estimates_ms[DUCKDB] if query.route == "auto" else math.inf
        outcome = cluster.run(program, arrange, query.values, query.evaluator, query.route, may_load, most_ms)
        decision.load_ms, decision.workers = outcome.load_ms + keying_ms, outcome.workers
        for report in outcome.reports:
            for name in _SUMMED:
                setattr(decision, name, getattr(decision, name) + getattr(report, name))
            if report.tier is not None and decision.tier != INTERPRETED:
                decision.tier = report.tier
        decision.bytes_exchanged = sum(report.bytes_received for report in outcome.reports)
        priced = router.price(query, arrange(), estimate) if decision.load_ms else None
        decision.steps = priced.steps if priced else decision.steps
        prepared.program.failure = None
        router.settle(choice)
        router.router.allowance.earn(choice.saving_ms)
        if not (decision.load_ms or decision.compile_ms or was_disturbed):
            ratio = (perf_counter() - started) * 1e3 / choice.model_ms
            router.router.learner.corrections.observe(prepared.feedback, CLUSTER, ratio)
        return ExecutionResult(decision, list(outcome.tables))

    def _shard_by_key(self, program: ClusterProgram, arrangement: Arrangement, estimate: CostEstimate) -> float:
        """Returns the time that a named route waited. If the load fails, the query goes on repartitioning."""
        router, query, started = self._router, self._query, perf_counter()
        if (need := router.keys.due(query, program, arrangement, estimate.conditions)) is None:
            return 0.0
        if query.route != KERNEL:
            router.cluster.load_later(need, arrangement.workers, lambda _: None)
            return 0.0
        with suppress(NotAccelerated, SourceChanged):
            router.cluster.load(Arrangement(arrangement.workers, [need]), query.evaluator.check_interrupt)
        return (perf_counter() - started) * 1e3

    def _may_be_disturbed(self) -> bool:
        """Workers that load or compile may share the client's cores."""
        is_loading = self._router.router.engine.residency.tasks.any_in_background()
        return is_loading or self._decision.reason == "compiling"

    def _fall_back(self, error: Exception) -> None:
        query, refusal = self._query, self._router.router.engine.faults.refusal(error)
        if self._choice is not None:
            query.prepared.program.record_failure(refusal, self._began)
        self._decision.fall_back(refusal)
        self._choice, self._refusal = None, refusal if query.route == KERNEL else None


def observe_on_cluster(router: ClusterRouter, query: PlannedQuery, duckdb_ms: float | None = None) -> Decision:
    """As `observe`."""
    decision = undecided(query)
    try:
        estimate = router.router.estimate(query)
        if duckdb_ms is not None:
            ratio = duckdb_ms / estimate.run_ms[DUCKDB]
            router.router.learner.corrections.observe(query.prepared.feedback, DUCKDB, ratio, typical=False)
        choice = router.choose(query, estimate, decision)
        if choice is None:
            return observe(router.router, query, duckdb_ms)
        if choice.route == KERNEL:
            choice = choice._replace(reason="loading" if choice.missing else "first_run")
            decision.fall_back(NotAccelerated(choice.reason, "DuckDB had begun before the statement was planned."))
        _prefetch(router, query, estimate, choice, decision)
    except Exception as error:
        decision.fall_back(router.router.engine.faults.refusal(error))
    return decision


def explain_on_cluster(router: ClusterRouter, query: PlannedQuery) -> Decision:
    """As `Router.explain`."""
    decision = undecided(query)
    try:
        if router.choose(query, router.router.estimate(query), decision) is None:
            local = router.router.explain(query)
            local.estimates_ms |= decision.estimates_ms
            return local
    except duckdb.InterruptException:
        raise
    except Exception as error:
        decision.fall_back(router.router.engine.faults.refusal(error))
    return decision


def _prefetch(
    router: ClusterRouter, query: PlannedQuery, estimate: CostEstimate, choice: ClusterChoice, decision: Decision
) -> None:
    engine, program, started = router.router.engine, query.prepared.program, perf_counter()
    if choice.reason == "loading" and not router.check(query, estimate, waits=False):
        choice = choice._replace(reason=hold_back(decision, choice.reason))
    router.settle(choice)
    for need in choice.lacking if choice.reason == "loading" else ():
        if need.source.background and not engine.residency.loading(need.source.name):
            router.cluster.load_later(
                need,
                choice.arrangement.workers,
                lambda error: program.record_failure(engine.faults.refusal(error), started),
            )
