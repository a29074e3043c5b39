"""The path of one planned query: ask the router, have the engine run it or prefetch for it, and note the time."""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import replace
from time import perf_counter
from typing import NamedTuple

import duckdb
import pyarrow as pa

from massively_duck.engine.device_rows import DeviceRows
from massively_duck.engine.outcome import INTERPRETED
from massively_duck.engine.query_run import QueryRun
from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.names import TableName
from massively_duck.routing.choice import Choice
from massively_duck.routing.cost.estimate import CostEstimate
from massively_duck.routing.decision import DUCKDB, KERNEL, ZONEMAP, Decision
from massively_duck.routing.learning import Observation
from massively_duck.routing.query import PlannedQuery
from massively_duck.routing.router import Router, job_of, route_to_check, undecided
from massively_duck.session.prefetching import load_ahead, prefetch
from massively_duck.storage.column import ResidentTable


class ExecutionResult(NamedTuple):
    """`tables` holds each fragment's rows, or is None if DuckDB must answer. `refusal` is why a named route did not."""

    decision: Decision
    tables: list[pa.Table | DeviceRows] | None = None
    refusal: NotAccelerated | None = None


def observe(router: Router, query: PlannedQuery, duckdb_ms: float | None = None) -> Decision:
    """Routes a query that DuckDB answers or has answered: it earns credit, and what has become due is started.

    Any thread may call it. It runs nothing, waits for nothing and proves no source, so it needs no connection of the
    caller's. Without `duckdb_ms` the estimate stands in. The decision is complete, and is not added to the history.
    """
    decision = undecided(query)
    try:
        estimate = router.estimate(query)
        choice = router.choose(query, estimate, decision, duckdb_ms)
        if choice.route != DUCKDB:
            reason, forgone_ms = "loading" if estimate.missing else "first_run", choice.forgone_ms
            choice = choice._replace(
                route=DUCKDB, reason=reason, loaded_ms=decision.estimates_ms[choice.best] + forgone_ms
            )
            decision.fall_back(NotAccelerated(reason, "DuckDB had begun before the statement was planned."))
        choice = router.confirm(query, estimate, choice, decision)
        prefetch(router, query, estimate, choice, proves=False)
        router.learner.learn(decision, Observation(query.prepared, estimate, choice, -math.inf, False), duckdb_ms)
    except Exception as error:
        decision.fall_back(router.engine.faults.refusal(error))
    return decision


class Execution:
    """Making one routes the query and starts it. The caller may do other work while kernels run:

        with Execution(router, query) as execution:
            if execution.is_running:
                ...  # Every column has been proved fresh and loaded by now.
            answer = execution.finish()

    Only an interrupt is raised. After any other failure DuckDB answers, and the decision says why.
    `Router.finish` takes the decision once the result is out.
    """

    __slots__ = ("_began", "_decision", "_estimate", "_job", "_query", "_refusal", "_router", "_run", "is_running")

    def __init__(self, router: Router, query: PlannedQuery) -> None:
        self.is_running = False
        self._router, self._query, self._began = router, query, perf_counter()
        self._decision = undecided(query)
        self._estimate: CostEstimate | None = None
        self._refusal: NotAccelerated | None = None
        self._run: QueryRun | None = None
        try:
            router.executions.add(self)
            self._start_or_fall_back()
        except BaseException:
            router.executions.discard(self)
            raise

    def __enter__(self) -> Execution:
        return self

    def __exit__(self, *_: object) -> None:
        self._router.executions.discard(self)
        if self._run is not None:
            self._run.abandon()

    def finish(self) -> ExecutionResult:
        """Waits for the rows."""
        run, self._run, decision = self._run, None, self._decision
        if run is None:
            return ExecutionResult(decision, None, self._refusal)
        try:
            outcomes = run.finish()
        except duckdb.InterruptException:
            raise
        except Exception as error:
            self._fall_back(error)
            return ExecutionResult(decision, None, self._refusal)
        tables = []
        for outcome in outcomes:
            tables.append(outcome.table)
            decision.rows_scanned += outcome.rows_scanned
            decision.bytes_scanned += outcome.bytes_scanned
            decision.kernels += outcome.kernels
            decision.kernels_compiled += outcome.kernels_compiled
            decision.kernel_ms += outcome.kernel_ms
            decision.compile_ms += outcome.compile_ms
            if outcome.tier is not None and decision.tier != INTERPRETED:
                decision.tier = outcome.tier
        decision.rows_on_device = type(tables[0]) is DeviceRows
        decision.steps = self._job.program.steps(self._job.by_zones)
        observation: Observation = decision.observation
        if len(self._router.executions) > 1 or self._router.engine.prefetcher.is_busy:
            observation.is_undisturbed = False
        if observation.choice.forgone_ms or decision.load_ms:
            self._prefetch_after_run(observation.estimate, observation.choice)
        return ExecutionResult(decision, tables)

    def _start_or_fall_back(self) -> None:
        try:
            self._start()
        except duckdb.InterruptException:
            raise
        except Exception as error:
            self._fall_back(error)

    def _start(self) -> None:
        router, query, decision = self._router, self._query, self._decision
        prepared, engine = query.prepared, router.engine
        estimate = self._estimate = router.estimate(query)
        choice = router.choose(query, estimate, decision)
        job = self._job = job_of(query, estimate, choice.best if choice.route == DUCKDB else choice.route)
        if choice.route == DUCKDB:
            choice = router.confirm(query, estimate, choice, decision)
            prefetch(router, query, estimate, choice, proves=True)
            decision.steps = () if estimate.missing else job.program.steps(job.by_zones)
            is_undisturbed = not engine.prefetcher.is_busy
            decision.observation = Observation(prepared, estimate, choice, perf_counter(), is_undisturbed)
            return
        tables = self._current_tables(estimate, choice)
        is_first = choice.route == KERNEL and not job.program.has_run
        decision.observation = Observation(prepared, estimate, choice, perf_counter(), True, is_first)
        # Not in `self._job`, which may be rehearsed in the background.
        job = job if query.arrays is None else replace(job, arrays=query.arrays)
        self._run = engine.start(job, tables, choice.waits_for_compiler)
        self.is_running = True

    def _current_tables(self, estimate: CostEstimate, choice: Choice) -> dict[TableName, ResidentTable]:
        """The columns of the versions that this query must see, loaded now if the choice allows."""
        query, engine, decision = self._query, self._router.engine, self._decision
        tables, absent = {}, []
        for name, columns in query.prepared.columns.items():
            version = query.sources[name].prove(columns)
            table = engine.residency.find(name, version, columns)
            if table is None:
                absent.append((query.sources[name], version, columns))
            else:
                tables[name] = table
        if not absent:
            return tables

        # Under `auto` only a load that was priced may be waited for, not one that the proof has just revealed.
        priced = {missing.version for missing in estimate.missing if choice.waits_for_columns}
        if choice.reason != "requested" and any(version not in priced for _, version, _ in absent):
            query.prepared.estimates = self._estimate = None
            raise NotAccelerated("not_resident", f"{absent[0][0].label} has changed since it was loaded.")
        is_unchecked = (estimate.needs_new_columns or not estimate.missing) and self._router.checks_before_load(choice)
        if is_unchecked and route_to_check(query, estimate, choice):
            engine.predict(self._job, query.sources)
        learner, is_alone = self._router.learner, engine.is_device_ready and not engine.prefetcher.is_busy
        is_bought = choice.reason == "load_due" or (choice.reason == "cheapest" and estimate.needs_new_columns)
        purchases = [learner.buy(missing) for missing in estimate.missing if is_bought]
        started = perf_counter()
        if choice.route == KERNEL:
            engine.prefetcher.start_device()
        check_interrupt = query.evaluator.check_interrupt
        if choice.patience_ms < math.inf and not engine.prefetcher.load_within(
            query.prepared.program, absent, choice.patience_ms, check_interrupt
        ):
            raise NotAccelerated("loading", "The columns took longer than expected, and load in the background.")
        tables.update(engine.load(absent, check_interrupt))
        decision.load_ms = (perf_counter() - started) * 1e3
        if purchases and is_alone:
            learner.settle_loads(purchases, decision.load_ms)
        if choice.route == KERNEL:
            decision.device = engine.device.name  # `auto` learns in its first load whether the GPU works.
        return tables

    def _prefetch_after_run(self, estimate: CostEstimate, choice: Choice) -> None:
        """It comes after the run, which it would slow."""
        if choice.reason != "requested":
            with suppress(RuntimeError):  # No thread could be started, and the rows are good all the same.
                load_ahead(self._router, self._query, estimate)
                prefetch(self._router, self._query, estimate, choice, proves=False)

    def _fall_back(self, error: Exception) -> None:
        engine, query, decision = self._router.engine, self._query, self._decision
        refusal = engine.faults.refusal(error)
        if decision.route != DUCKDB or decision.reason == "loading":
            query.prepared.program.record_failure(refusal, self._began)
            if refusal.reason == "compiling":
                engine.prefetcher.compile(self._job, query.sources)
        decision.fall_back(refusal)
        if self._estimate is not None:
            choice = Choice(DUCKDB, refusal.reason, DUCKDB)
            decision.observation = Observation(query.prepared, self._estimate, choice, perf_counter(), False)
        self._refusal = refusal if query.route in (ZONEMAP, KERNEL) else None
