"""Chooses a route for each query, runs it, and learns from how long it took."""

from __future__ import annotations

import atexit
import os
import weakref
from collections.abc import Mapping
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

import duckdb
import pyarrow as pa

from massively_duck.devices.choose import open_device
from massively_duck.execute.executor import Executor
from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.operators import TableName
from massively_duck.plan.query import QueryPlan
from massively_duck.plan.session import Session
from massively_duck.routing.admission import PLANNING_SHARE, PlanningAllowance
from massively_duck.routing.choice import WORDING, Choice, choose, corrected
from massively_duck.routing.corrections import RETRY_AFTER, Corrections
from massively_duck.routing.decision import DUCKDB, KERNEL, ZONEMAP, Decision
from massively_duck.routing.faults import CLOSED, FORKED, TRANSIENT, Faults
from massively_duck.routing.history import History
from massively_duck.routing.quote import Prepared, Quote, make_quote
from massively_duck.routing.supply import Supply
from massively_duck.routing.work import shape_of
from massively_duck.store.column import ResidentTable
from massively_duck.store.residency import Residency
from massively_duck.store.source import Source

__all__ = ["NOT_WORTH_PLANNING", "Answer", "Prepared", "Router"]

NOT_WORTH_PLANNING = NotAccelerated(
    "not_worth_planning", "Planning this statement would likely cost more than it could save; explain() plans it."
)

# A statement's first run is compared with its estimate only beyond this many times the expected set-up.
SETUP_SLACK = 4.0

_routers: weakref.WeakSet[Router] = weakref.WeakSet()


class Answer(NamedTuple):
    """`tables` holds each fragment's rows, or is None if DuckDB must answer. `refusal` is a named route's excuse."""

    decision: Decision
    tables: list[pa.Table] | None = None
    refusal: NotAccelerated | None = None


class _Receipt(NamedTuple):
    prepared: Prepared
    quote: Quote
    choice: Choice
    started: float  # Once the proof was made, by `perf_counter`.
    undisturbed: bool  # No load or compile shared its time.
    setup_ms: float = 0.0


class Router:
    """One for each database, shared by its cursors and safe from any thread."""

    def __init__(self, device_name: str, memory_limit: int | None, decision_log: Path | None) -> None:
        self.device = open_device(device_name, memory_limit)
        self.residency = Residency(self.device)
        self.executor = Executor(self.device)
        self.forked = False
        self._faults = Faults()
        self._corrections = Corrections()
        self._supply = Supply(self.device, self.residency, self.executor, self._corrections, self._faults)
        self._allowance = PlanningAllowance(self.residency.generation)
        self._history = History(decision_log)
        self._closed = False
        _routers.add(self)

    def worth_planning(self, sql: str, duckdb_ms: float | None, largest_table_rows: int) -> bool:
        """`duckdb_ms` is DuckDB's time for this statement, if it has run before."""
        return self._allowance.covers(duckdb_ms, largest_table_rows, self._supply.rates, self.residency.generation)

    def prepare(self, plan: QueryPlan) -> Prepared:
        self._allowance.spend()
        corrections = Corrections() if self.forked else self._corrections  # The parent may have held its lock.
        return Prepared(plan, corrections.shape(shape_of(fragment.root for fragment in plan.fragments)))

    def decline(self, sql: str, refusal: NotAccelerated) -> Decision:
        return Decision(sql, DUCKDB, refusal.reason, refusal.detail)

    def explain(
        self, prepared: Prepared, sql: str, sources: Mapping[TableName, Source], session: Session, route: str
    ) -> Decision:
        """The decision that `answer` would make. Runs, loads and credits nothing."""
        decision = Decision(sql, DUCKDB, "", "", describe=prepared.plan.describe)
        try:
            self._decide(decision, prepared, sources, session, route)
        except duckdb.InterruptException:
            raise
        except Exception as error:
            self._fall_back(decision, error)
        return decision

    def answer(
        self, prepared: Prepared, sql: str, sources: Mapping[TableName, Source], session: Session, route: str
    ) -> Answer:
        """Raises only for an interrupt: after any other failure DuckDB answers, and the decision says why."""
        decision = Decision(sql, DUCKDB, "", "", describe=prepared.plan.describe)
        started = perf_counter()
        try:
            quote, choice = self._decide(decision, prepared, sources, session, route)
            if choice.route != DUCKDB:
                return Answer(decision, self._accelerate(decision, prepared, quote, choice, sources, session))
            if route != DUCKDB:
                self._supply.provide(prepared, quote, choice, sources, session)
            decision.receipt = _Receipt(prepared, quote, choice, perf_counter(), not self._supply.busy)
            return Answer(decision)
        except duckdb.InterruptException:
            raise
        except Exception as error:
            attempted = decision.route != DUCKDB or decision.reason == "loading"
            refusal = self._fall_back(decision, error)
        if attempted and refusal.reason not in TRANSIENT:
            prepared.shape.fault = refusal
            prepared.shape.fault_wait_ms = RETRY_AFTER * (perf_counter() - started) * 1e3
        if prepared.quote is not None:
            choice = Choice(DUCKDB, refusal.reason, DUCKDB)
            decision.receipt = _Receipt(prepared, prepared.quote, choice, perf_counter(), False)
        return Answer(decision, None, refusal if route in (ZONEMAP, KERNEL) else None)

    def finish(self, decision: Decision, elapsed_ms: float | None, prepared: Prepared | None = None) -> None:
        """Records a query whose result is out. Without a time, the estimates stand in for it."""
        receipt, decision.receipt = decision.receipt, None
        decision.elapsed_ms = elapsed_ms
        if elapsed_ms is not None:
            self._allowance.earn(elapsed_ms * PLANNING_SHARE)
        if receipt is not None and self._faults.fatal is None:
            self._learn(decision, receipt, elapsed_ms)
        self._history.add(decision)

    def history(self) -> pa.Table:
        return self._history.table()

    def settle(self) -> None:
        """Waits for whatever is being loaded, compiled or calibrated in the background."""
        self._supply.settle()

    def close(self) -> None:
        if self._closed or self.forked:
            return
        self._closed = True
        self._faults.fatal = CLOSED
        self._supply.close()
        self.residency.close()
        self.executor.close()
        self.device.release()

    def _decide(
        self, decision: Decision, prepared: Prepared, sources: Mapping[TableName, Source], session: Session, route: str
    ) -> tuple[Quote, Choice]:
        if self._faults.fatal is not None:
            raise _anew(self._faults.fatal)
        quote, rates = prepared.quote, self._supply.rates
        versions, proof_ms = [], 0.0
        for name, columns in prepared.columns.items():
            versions.append(sources[name].last_version())
            proof_ms += sources[name].proof_ms(columns)
        if (
            quote is None
            or quote.generation != self.residency.generation
            or quote.rates is not rates
            or quote.versions != versions
        ):
            threads = session.settings.threads
            quote = prepared.quote = make_quote(prepared, sources, self.residency, self.device, rates, threads)
        estimates = decision.estimates_ms = corrected(prepared, quote, self._corrections, proof_ms)

        if route == ZONEMAP and prepared.zone_obstacle is not None:
            raise _anew(prepared.zone_obstacle)
        if route in estimates or route == ZONEMAP:
            choice = Choice(route, "requested", route, waits=True)
        elif route == KERNEL or len(estimates) == 1:
            raise NotAccelerated("no_device", self.device.description)
        elif quote.obstacle is not None:
            raise _anew(quote.obstacle)
        elif prepared.shape.fault is not None:
            raise _anew(prepared.shape.fault)
        else:
            choice = choose(prepared, quote, estimates, proof_ms, self._corrections, self._supply.ledger)

        decision.route, decision.reason, decision.wording = choice.route, choice.reason, WORDING[choice.reason]
        decision.upfront_ms, decision.queries_until_load = choice.upfront_ms, choice.queries_until_load
        if choice.route == KERNEL:
            decision.device = self.device.name
        return quote, choice

    def _accelerate(
        self,
        decision: Decision,
        prepared: Prepared,
        quote: Quote,
        choice: Choice,
        sources: Mapping[TableName, Source],
        session: Session,
    ) -> list[pa.Table]:
        tables = self._current_tables(decision, prepared, quote, choice, sources, session)
        started, results = perf_counter(), []
        mixed = choice.reason != "requested"
        for part, by_zones in zip(prepared.parts, quote.by_zones, strict=True):
            if part.zones is not None and (choice.route == ZONEMAP or (mixed and by_zones)):
                outcome = part.zones.run(tables, self.device)
            else:
                try:
                    outcome = self.executor.run(part.program, tables, session, wait_for_compiler=choice.waits)
                except NotAccelerated as refusal:
                    if refusal.reason == "compiling":
                        self._supply.compile_later(prepared, tables, session)
                    raise
            results.append(outcome.table)
            decision.rows_scanned += outcome.rows_scanned
            decision.bytes_scanned += outcome.bytes_scanned
            decision.kernels += outcome.kernels
            decision.kernels_compiled += outcome.kernels_compiled
            decision.kernel_ms += outcome.kernel_ms
            decision.compile_ms += outcome.compile_ms
        setup_ms = 0.0
        if choice.route == KERNEL and not prepared.set_up:
            prepared.set_up = prepared.shape.compiled = True
            setup_ms = quote.setup_ms
        undisturbed = not (decision.load_ms or decision.compile_ms or self._supply.busy)
        decision.receipt = _Receipt(prepared, quote, choice, started, undisturbed, setup_ms)
        return results

    def _current_tables(
        self,
        decision: Decision,
        prepared: Prepared,
        quote: Quote,
        choice: Choice,
        sources: Mapping[TableName, Source],
        session: Session,
    ) -> dict[TableName, ResidentTable]:
        """The columns of the versions that this query must see."""
        tables, absent = {}, []
        for name, columns in prepared.columns.items():
            version = sources[name].prove(columns)
            table = self.residency.find(name, version, columns)
            if table is None:
                absent.append((sources[name], version, columns))
            else:
                tables[name] = table
        if absent:
            # Under `auto` only a load that was priced may be waited for, not one that the proof has just revealed.
            priced = {shortfall.version for shortfall in quote.shortfalls if choice.waits}
            if choice.reason != "requested" and any(version not in priced for _, version, _ in absent):
                prepared.quote = None
                raise NotAccelerated("not_resident", f"{absent[0][0].label} has changed since it was loaded.")
            if choice.reason == "load_due":
                for shortfall in quote.shortfalls:
                    self._supply.ledger.buy(shortfall)
            started = perf_counter()
            tables.update(self._supply.load_now(absent, session, for_kernels=choice.route == KERNEL))
            decision.load_ms = (perf_counter() - started) * 1e3
        return tables

    def _fall_back(self, decision: Decision, error: Exception) -> NotAccelerated:
        refusal = self._faults.refusal(error)
        decision.route, decision.device = DUCKDB, None
        decision.reason, decision.wording = refusal.reason, refusal.detail
        return refusal

    def _learn(self, decision: Decision, receipt: _Receipt, elapsed_ms: float | None) -> None:
        prepared, quote, choice, started, undisturbed, setup_ms = receipt
        shape, estimates, route = prepared.shape, decision.estimates_ms, choice.route
        spent_ms = estimates.get(route, 0.0)
        if elapsed_ms is not None and route in estimates:
            # The caller's time includes planning; ours may include the wait for a lazy result to be fetched.
            observed_ms = min(elapsed_ms, (perf_counter() - started) * 1e3)
            if setup_ms:
                observed_ms = min(observed_ms, max(spent_ms, observed_ms - SETUP_SLACK * setup_ms))
            if undisturbed:
                self._corrections.observe(shape, route, observed_ms / quote.run_ms[route])
            spent_ms = observed_ms if undisturbed else min(observed_ms, spent_ms)

        if shape.fault is not None:
            shape.fault_wait_ms -= spent_ms
            if shape.fault_wait_ms <= 0 or route != DUCKDB:
                shape.fault = None
        if choice.overruled is not None:
            shape.passed_over_ms += spent_ms
        elif choice.reason == "retry":
            shape.forget(route)

        if route != DUCKDB and (saving_ms := estimates[DUCKDB] - spent_ms) > 0:
            self._allowance.earn(saving_ms)
            for name, columns in prepared.columns.items():
                self.residency.credit(name, columns, saving_ms)
                self._supply.ledger.repay(name, saving_ms)
        if route != choice.best and (forgone_ms := spent_ms - estimates[choice.best]) > 0:
            prepared.forgone_ms += forgone_ms
            shape.compile_credit_ms += forgone_ms
            if not quote.shortfalls or self._supply.rent(quote, forgone_ms):
                self._allowance.earn(forgone_ms)
        self._supply.count_time(spent_ms)


def _anew(refusal: NotAccelerated) -> NotAccelerated:
    """Raising a kept exception would tie each caller's frames to it."""
    return NotAccelerated(refusal.reason, refusal.detail)


def _disown_all() -> None:
    """A forked child has none of its parent's threads, and must not touch its GPU."""
    for router in _routers:
        router.forked = True
        router._faults.fatal = FORKED


@atexit.register
def _close_all() -> None:
    for router in list(_routers):
        router.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_all)
