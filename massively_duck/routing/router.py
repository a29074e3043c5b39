"""The router: decides each query's route, and learns from how long it took. It neither loads nor runs."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from time import perf_counter

import duckdb
import pyarrow as pa

from massively_duck.engine.engine import Engine
from massively_duck.engine.faults import without_traceback
from massively_duck.engine.query_run import Job
from massively_duck.machine import HostLimits
from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.query import QueryPlan
from massively_duck.routing.admission import PLANNING_SHARE, PlanningAllowance, Runs
from massively_duck.routing.ahead import columns_ahead
from massively_duck.routing.choice import UNCHECKED_WORDING, WORDING, Choice, Chooser, Readiness
from massively_duck.routing.cost.estimate import Conditions, CostEstimate, MissingColumns, column_load_ms
from massively_duck.routing.cost.recent_estimates import RecentEstimates
from massively_duck.routing.decision import DUCKDB, KERNEL, ZONEMAP, Decision
from massively_duck.routing.feedback import LOADING, OVERALL_LIMIT
from massively_duck.routing.frozen_advice import suggest_freezing
from massively_duck.routing.history import History
from massively_duck.routing.learning import Learner
from massively_duck.routing.logged_loads import frozen_entry, missing_entry, table_entry
from massively_duck.routing.overlap import Overlap
from massively_duck.routing.prepared import Prepared
from massively_duck.routing.query import PlannedQuery
from massively_duck.sources.source import Source

# By whether the interpreter is ready.
_HAS_RUN = Readiness(True, True), Readiness(True, True, interprets=True)


class Router:
    """One for each database, shared by its cursors and safe from any thread. It only asks questions of the engine."""

    def __init__(self, engine: Engine, decision_log: Path | None, host: HostLimits) -> None:
        self.engine = engine
        self.executions: set[object] = set()  # The queries that are loading or running now.
        self.allowance = PlanningAllowance(engine.residency.generation, host)
        self.learner = learner = Learner(engine, self.allowance)
        self._chooser = Chooser(learner.corrections, learner.load_credits, learner.compile_credits, learner.funds)
        self._history, self._host, self._overlap = History(decision_log), host, Overlap()

    def worth_planning(self, runs: Runs | None, largest_table_rows: int) -> bool:
        rates, generation = self.learner.calibrator.rates, self.engine.residency.generation
        return self.allowance.covers(runs, largest_table_rows, rates, generation)

    def prepare(self, plan: QueryPlan) -> Prepared:
        """What the plan cache keeps with a new plan."""
        return Prepared(plan)

    def decline(self, sql: str, refusal: NotAccelerated) -> Decision:
        return Decision(sql, DUCKDB, refusal.reason, refusal.detail)

    def estimate(self, query: PlannedQuery) -> CostEstimate:
        """The query's cost estimate, which is made anew only if none of its plan's recent ones holds."""
        engine, prepared, sources = self.engine, query.prepared, query.sources
        if engine.faults.fatal is not None:
            raise without_traceback(engine.faults.fatal)
        versions = [sources[name].last_version() for name in prepared.columns]
        rates, threads = self.learner.calibrator.rates, query.evaluator.settings.threads
        conditions = versions, engine.residency.generation, rates, threads, query.is_direct
        recent, residency = prepared.estimates, engine.residency
        if recent and (recent.conditions == conditions or recent.hold_under(Conditions(*conditions), residency)):
            return recent.get(query.values, sources, residency)

        before = recent.newest if recent else None
        recent = prepared.estimates = RecentEstimates(
            prepared.plan, prepared.program, Conditions(*conditions), residency
        )
        estimate = recent.get(query.values, sources, residency)
        if before is not None and _differ_by_a_load(before, estimate):
            # Loading changes what is known of DuckDB's work but not its time, so its factor moves the other way.
            prepared.feedback.rescale(DUCKDB, before.run_ms[DUCKDB] / estimate.run_ms[DUCKDB])
        return estimate

    def choose(
        self, query: PlannedQuery, estimate: CostEstimate, decision: Decision, duckdb_ms: float | None = None
    ) -> Choice:
        """Picks the route, and writes it into the decision. Raises `NotAccelerated` if only DuckDB can answer.

        `duckdb_ms` is DuckDB's time for this very query, if it has already answered.
        """
        prepared, proof_ms = query.prepared, 0.0
        for name, columns in prepared.columns.items():
            proof_ms += query.sources[name].proof_ms(columns)
        times = decision.estimates_ms = self._chooser.corrected(prepared.feedback, estimate, proof_ms)
        if duckdb_ms is not None:
            times[DUCKDB] = min(duckdb_ms, OVERALL_LIMIT * times[DUCKDB])  # So that a hiccup buys little.
        choice = self._choose(query, estimate, times, proof_ms)
        decision.route, decision.reason, decision.wording = choice.route, choice.reason, WORDING[choice.reason]
        decision.upfront_ms, decision.queries_until_load = choice.upfront_ms, choice.queries_until_load
        if choice.route == KERNEL:
            decision.device = self.engine.device.name
        if proof_ms and (frozen_ms := suggest_freezing(decision, query)) is not None and self._history.has_log:
            load_factor = self.learner.corrections.overall[LOADING]
            decision.if_frozen = frozen_entry(query, estimate, frozen_ms, load_factor) | self._circumstances()
        if estimate.missing and self._history.has_log:
            entry = missing_entry(query, estimate, choice, times, self.learner.corrections.overall[LOADING])
            decision.missing = entry and entry | self._circumstances()
        return choice

    def confirm(self, query: PlannedQuery, estimate: CostEstimate, choice: Choice, decision: Decision) -> Choice:
        """Holds back a background load, and the advice to pin, until the route is known to serve the query.

        It never waits. Raises `NotAccelerated` if it is known not to.
        """
        route = route_to_check(query, estimate, choice) if estimate.needs_new_columns else None
        if route is None or (choice.reason == "loading" and not self.checks_before_load(choice)):
            return choice
        # A check may read whole columns, which a query that may never come again does not repay. Without a GPU,
        # another query of the same columns is too little evidence that it will.
        has_come_before = self.engine.device.is_gpu or query.prepared.feedback.forgone_ms > 0
        is_worth_it = (choice.is_repeat and has_come_before) or choice.reason == "loading"
        if is_worth_it and self.engine.predict_later(job_of(query, estimate, route), query.sources):
            return choice
        reason = hold_back(decision, choice.reason)
        return choice._replace(reason=reason, queries_until_load=decision.queries_until_load, compile_price_ms=0.0)

    def checks_before_load(self, choice: Choice) -> bool:
        """False for a new query on a GPU: its load is for the table's next queries too, and a check costs as much."""
        return choice.is_repeat or choice.reason == "requested" or not self.engine.device.is_gpu

    def columns_ahead(
        self, source: Source, missing: MissingColumns, wanted: frozenset[str], estimate: CostEstimate
    ) -> list[tuple[frozenset[str], float]]:
        """Batches of a table's other columns that are worth loading too, with their times. They are charged now."""
        engine, learner, version = self.engine, self.learner, missing.version
        account = learner.load_credits.account(missing.name, version.lineage)
        if account is None or not (engine.device.is_gpu and engine.is_device_ready and source.background):
            return []
        others = [name for name, type in source.columns.items() if type.can_be_resident and name not in wanted]
        lacking, budget = engine.residency.missing(source, version, others), engine.device.budget
        factor, conditions = learner.corrections.overall[LOADING], estimate.conditions
        column_ms = {name: factor * column_load_ms(source, name, lacking.rows, conditions) for name in lacking.columns}
        strings = {name for name in lacking.columns if source.columns[name].name == "VARCHAR"}
        room = lacking.estimated_bytes / max(budget.limit - budget.used, 1)
        return columns_ahead(account, learner.funds, column_ms, strings, room)

    def explain(self, query: PlannedQuery) -> Decision:
        """The decision that a run would get, with its physical plan, which is predicted if columns are missing.

        It lowers the plan, and runs, loads, compiles and credits nothing.
        """
        decision = undecided(query)
        try:
            estimate = self.estimate(query)
            choice = self.choose(query, estimate, decision)
            job = job_of(query, estimate, choice.best)
            route = route_to_check(query, estimate, choice)
            if route == ZONEMAP:
                self.engine.predict(job_of(query, estimate, route), query.sources)
            if not estimate.missing and (choice.best == ZONEMAP or KERNEL in estimate.run_ms):
                # A decline matters only if kernels are wanted.
                with suppress(*() if choice.best == KERNEL else (NotAccelerated,)):
                    self.engine.lower(job)
                decision.steps = job.program.steps(job.by_zones)
            elif route == KERNEL:
                expected = self.engine.predict(job_of(query, estimate, route), query.sources, with_steps=True)
                decision.steps = [f"{steps}\n(expected: the columns are not resident yet)" for steps in expected]
        except duckdb.InterruptException:
            raise
        except Exception as error:
            decision.fall_back(self.engine.faults.refusal(error))
        return decision

    def finish(self, decision: Decision, elapsed_ms: float | None) -> None:
        """Records a query whose result is out, and learns from its time."""
        observation, decision.observation = decision.observation, None
        decision.elapsed_ms = elapsed_ms
        share, now = 1.0, perf_counter()
        if elapsed_ms is not None:
            share = self._overlap.share(now - elapsed_ms / 1e3, now)
            self.allowance.earn(elapsed_ms * share * PLANNING_SHARE)
        if observation is not None and self.engine.faults.fatal is None:
            self.learner.learn(decision, observation, elapsed_ms, share)
        self._history.add(decision)

    def amend(self, decision: Decision) -> None:
        """Records what planning in the background has added to a decision."""
        self._history.amend(decision)

    @contextmanager
    def timing_pin(self, source: Source, columns: Collection[str]) -> Iterator[None]:
        """Logs how long the pin made within took, since the column cache could shorten that."""
        started = perf_counter()
        yield
        if columns and self._history.has_log:
            load_ms = dict.fromkeys(sorted(columns), (perf_counter() - started) * 1e3 / len(columns))
            held = self.engine.residency.peek(source.name)
            nbytes = sum(column.nbytes for name, column in held.columns.items() if name in columns) if held else 0
            table = table_entry(source, source.last_version(), columns, load_ms, nbytes, can_pin=False)
            self._history.add_pin({"tables": [table], **self._circumstances()})

    def history(self) -> pa.Table:
        return self._history.table()

    def _circumstances(self) -> dict[str, object]:
        return {
            "run": self._history.run,
            "gpu": self.engine.device.is_gpu,
            "column_cache": self.engine.residency.column_cache is not None,
            "threads": self._host.cores,
            "room": self.engine.residency.ceiling,
        }

    def _choose(self, query: PlannedQuery, estimate: CostEstimate, times: dict[str, float], proof_ms: float) -> Choice:
        """Every load, and all advice to pin, follows from a choice made here with `estimate.missing` not empty."""
        prepared, route = query.prepared, query.route
        program = prepared.program
        if route == ZONEMAP and program.zone_decline is not None:
            raise without_traceback(program.zone_decline)
        if route in times or route == ZONEMAP:
            return Choice(route, "requested", route, 0.0, None, True, True)
        if route == KERNEL or len(times) == 1:
            raise NotAccelerated("no_device", self.engine.device.description)
        if obstacle := estimate.obstacle or (program.failure and program.failure.refusal):
            raise without_traceback(obstacle)
        is_ready = program.is_compiled and not program.is_compiling
        readiness = _HAS_RUN[self.engine.executor.interpreter.is_ready]
        if estimate.missing or not is_ready:
            readiness = self._readiness(query, estimate, times)
        return self._chooser.choose(prepared.feedback, prepared.columns, estimate, times, proof_ms, readiness)

    def _readiness(self, query: PlannedQuery, estimate: CostEstimate, times: dict[str, float]) -> Readiness:
        """Asks the engine whether the kernels are compiled. Asking lowers the plan, so it is spared where it can be."""
        engine, prepared = self.engine, query.prepared
        program, is_gpu, is_device_ready = prepared.program, engine.device.is_gpu, engine.is_device_ready
        wants_kernels = min(times, key=times.__getitem__) == KERNEL and not estimate.reads_no_rows
        interprets = wants_kernels and (engine.can_interpret if is_device_ready else True)
        if estimate.missing or not wants_kernels or (interprets and not program.was_declined):
            is_compiled = program.is_compiled
        elif program.has_run or program.was_declined:
            is_compiled = self._is_compiled(job_of(query, estimate, KERNEL))
        elif program.is_compiling or not self.learner.compile_credits.has_bought(prepared.columns):
            is_compiled = False
        else:
            # Another plan may have had the same kernels. If this one is not yet worth setting up, it does not matter.
            is_too_small = estimate.setup_ms - prepared.feedback.forgone_ms > times[DUCKDB] - times[KERNEL]
            is_compiled = is_too_small or self._is_compiled(job_of(query, estimate, KERNEL))
        backlogs = [engine.prefetcher.backlog_ms(missing.name) for missing in estimate.missing]
        has_device, backlog_ms = is_device_ready or engine.prefetcher.has_started_device, sum(backlogs)
        backlog_ms = backlog_ms if is_device_ready else math.inf
        kernels = is_compiled, program.has_run, program.is_compiling, interprets
        return Readiness(*kernels, is_gpu, has_device, backlog_ms, engine.residency.tasks.any_in_background())

    def _is_compiled(self, job: Job) -> bool:
        started = perf_counter()
        try:
            return self.engine.is_compiled(job)
        except NotAccelerated as decline:
            # Other constants might be served, but finding out means lowering again, so it waits as after a fault.
            job.program.record_failure(without_traceback(decline), started)
            raise


def undecided(query: PlannedQuery) -> Decision:
    """A decision for a router to fill in. Until then, DuckDB answers."""
    return Decision(query.sql, DUCKDB, "", "", describe=query.prepared.plan.describe)


def hold_back(decision: Decision, reason: str) -> str:
    """Rewords a decision whose route is not yet known to serve the query, and returns its new reason."""
    if reason == "loading":
        reason, decision.queries_until_load = "not_resident", 1
    decision.reason, decision.wording = reason, UNCHECKED_WORDING[reason]
    return reason


def route_to_check(query: PlannedQuery, estimate: CostEstimate, choice: Choice) -> str | None:
    """The route that must be able to serve the query for its columns to be worth loading or pinning, if any must."""
    if choice.best == DUCKDB and choice.reason != "small_gain":
        return None
    if query.route == ZONEMAP or KERNEL not in estimate.run_ms:
        return ZONEMAP
    # Kernels serve whatever zone maps turn out not to.
    return KERNEL if choice.best == KERNEL or ZONEMAP not in estimate.run_ms else None


def _differ_by_a_load(before: CostEstimate, after: CostEstimate) -> bool:
    old, new = before.conditions, after.conditions
    return bool(before.missing or after.missing) and old.versions == new.versions and old.generation != new.generation


def job_of(query: PlannedQuery, estimate: CostEstimate, route: str) -> Job:
    """What the engine must do for a query to take this route. Only `auto` mixes zone maps with kernels."""
    by_zones = estimate.by_zones
    if route == ZONEMAP or query.route == KERNEL:
        by_zones = (route == ZONEMAP,) * len(by_zones)
    return Job(query.prepared.program, by_zones, query.values, query.evaluator, None, estimate.priced)
