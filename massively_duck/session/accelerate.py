"""The path of one query that is worth planning: plan, route and run, return the rows, and validate."""

from __future__ import annotations

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import duckdb
import pyarrow as pa

from massively_duck.plan.decline import NotAccelerated, cause_of
from massively_duck.routing.decision import Decision
from massively_duck.routing.query import PlannedQuery
from massively_duck.session.binding.binder import SessionBinder
from massively_duck.session.cache.protocols import WrongPlan
from massively_duck.session.on_device import array_plan, description_of, was_refused
from massively_duck.session.planning import cached_plan, current_plan
from massively_duck.session.query import UserQuery
from massively_duck.session.results.arrays import DeviceResult
from massively_duck.session.results.delivery import ARROW, EXECUTE, Delivery
from massively_duck.session.results.held import HeldResult
from massively_duck.session.results.result_scan import Staged, ordering_of
from massively_duck.session.session import Session
from massively_duck.session.text.embedded import split_write, with_pivot_values
from massively_duck.session.workload import TemplateRecord
from massively_duck.sources.freshness.effect import StatementEffect
from massively_duck.sources.validation import Validation

if TYPE_CHECKING:
    from massively_duck.engine.device_rows import ArrayRequest, DeviceRows
    from massively_duck.routing.prepared import Prepared
    from massively_duck.session.cache.plan_cache import Planned

log = logging.getLogger("massively_duck")

# A first attempt may trust the last poll for foreign statements. Each later one refreshes first.
ATTEMPTS = 3


@dataclass(slots=True)
class Attempt:
    """One query on its way. `decision` is set once the router has made one, and `result` if it was accelerated."""

    session: Session
    statement: str  # As the user wrote it. `query` may be only a part of it.
    query: UserQuery
    record: TemplateRecord
    delivery: Delivery
    may_hold: bool = False  # The result of `execute` may be made as Arrow, and held until it is fetched.
    write: Callable[[str], Any] | None = None  # Runs the statement around the query.
    decision: Decision | None = None
    refusal: NotAccelerated | None = None
    result: Any = None
    planned: Planned[Prepared] | None = None
    binder: SessionBinder | None = None
    tables: list[pa.Table] | None = None
    has_started: bool = False  # The rest of the query has been given to DuckDB, so a failure is the statement's own.
    wants_arrays: bool = False  # The caller has asked for them, or is expected to.
    is_execute: bool = False  # Set only with `wants_arrays`.
    must_discard: bool = False  # DuckDB may still hold the result of an earlier `execute`.
    on_device: DeviceRows | None = None  # In place of `tables`, which is then empty.

    def accelerate(
        self, effect: StatementEffect, plain: Callable[[Any, Any], Any], must_discard: bool
    ) -> NotAccelerated | None:
        """Fills in the attempt. Whatever goes wrong before DuckDB has the statement, DuckDB will answer instead."""
        session, database = self.session, self.session.database
        if session.interrupted.is_set():
            session.interrupted.clear()
        if database.providers.abandoned:
            database.providers.sweep()
        try:
            self.is_execute = database.expects_arrays and self.delivery is EXECUTE and effect.kind == "query"
            self.wants_arrays = self.is_execute or self.delivery.as_arrays
            self.must_discard = must_discard and not self.may_hold
            if self.may_hold and must_discard:
                session.connection.discard_result()
            if effect.kind != "query":
                self._take_out_query(effect, plain)
            elif self.statement[:64].lstrip()[:5].lower() == "pivot":
                self._list_pivot_values()
            self.run()
            if self.result is None:
                session.settings.evaluator().check_interrupt()
        except duckdb.InterruptException:
            # Any statement clears DuckDB's own flag, which would otherwise fail the next bind.
            session.connection.is_idle()
            raise
        except NotAccelerated as refusal:
            self.result = None
            return NotAccelerated(refusal.reason, refusal.detail)
        except WrongPlan:
            raise
        except Exception as error:
            if self.has_started and (session.tracker.is_in_transaction or self.write is not None):
                raise
            log.debug("DuckDB answers after a failure: %s", self.statement, exc_info=True)
            self.result = None
            return NotAccelerated(
                "planning_failed", f"The query could not be rewritten: {type(error).__name__}: {cause_of(error)}."
            )
        return self.refusal

    def _take_out_query(self, effect: StatementEffect, plain: Callable[[Any, Any], Any]) -> None:
        """Turns the attempt from a write to the query inside it."""
        parts, session = split_write(self.query.sql), self.session
        if parts is None:
            raise NotAccelerated("statement", "The aggregate is in a form of statement that is left to DuckDB.")
        before, sql, after = parts
        self.query = self.query.with_text(sql)
        self.delivery = self.delivery._replace(before=before, after=after)
        self.write = lambda sql: session.runner.run(effect, plain, sql, None)

    def _list_pivot_values(self) -> None:
        """In a transaction, a failure to list the values would abort it before DuckDB could raise its own error."""
        session, query = self.session, self.query
        session.tracker.refresh(wait=session.route != "auto")
        if not session.tracker.is_in_transaction:
            sql = with_pivot_values(query.sql, session.connection)
            self.query = query if sql == query.sql else query.with_text(sql)

    def held(self) -> HeldResult:
        result = self.result
        if self.on_device is not None:  # Not `self.result`, or a reference cycle would keep the device's memory.
            result = DeviceResult(self.on_device, result.description, partial(self._deliver_again, ARROW))
        return HeldResult(result, self.record, partial(self._deliver_again, EXECUTE))

    def run(self) -> None:
        for attempt in range(ATTEMPTS):
            if self._try(may_trust=not attempt):
                return
            self.result = self.decision = self.refusal = None
        raise NotAccelerated("source_changed", "The query's tables kept changing while it ran.")

    def _deliver_again(self, delivery: Delivery) -> Any:
        """The same rows in another form. Only for a query that leaves DuckDB no table to read."""
        scan, rows = self.session.result_scan, self.on_device
        if rows is not None:
            assert self.decision is not None and scan.executed is not None
            if rows.columns:
                scan.executed.expects_arrays = self.decision.rows_on_device = False
            self.tables, self.on_device = [rows.download()], None
            rows.forget()
        return scan.run(self._stage(delivery), delivery)

    def _plan(self, validation: Validation, may_trust: bool) -> tuple[Planned[Prepared], SessionBinder]:
        """A cached plan is taken on trust, which `validation` confirms later. Only a bind needs a refresh first."""
        session = self.session
        if may_trust and self.write is None and session.tracker.seems_current:
            binder = SessionBinder(session, self.query)
            try:
                if (planned := cached_plan(binder)) is not None:
                    return planned, binder
            except NotAccelerated:
                if session.route == "auto":  # There a stale refusal costs less than a refresh for each query would.
                    raise
        validation.refresh(wait=session.route != "auto")
        binder = SessionBinder(session, self.query)
        return current_plan(binder, self.record), binder

    def _stage(self, delivery: Delivery) -> Staged:
        planned, binder, counts = self.planned, self.binder, not self.session.database.freshness.is_private
        assert planned is not None and binder is not None and self.tables is not None
        if self.on_device is not None:
            return Staged("", result=DeviceResult(self.on_device, description_of(planned), None))
        scope = binder.own_scope
        return self.session.result_scan.stage(planned, self.tables, delivery, scope, binder.evaluator, counts)

    def _try(self, may_trust: bool) -> bool:
        """False if something changed meanwhile, so that the outcome does not count."""
        session, residency = self.session, self.session.database.engine.residency
        generation, validation = residency.generation, Validation(session.tracker)
        self.planned, self.binder = planned, binder = self._plan(validation, may_trust)
        if self.query.execute is not None:
            session.prepared.confirm(self.query.execute, self.query.sql)
        if self.may_hold:
            self.delivery = EXECUTE if planned.binding.scans.from_items else ARROW
        if self.wants_arrays:
            functions_stand = self._compute_for_arrays(planned, binder, validation)
        else:
            functions_stand = self._compute(planned, binder, validation)
        if self.tables is None:
            refusal = self.refusal
            if refusal and may_trust and not binder.suits(planned.binding.plan):
                return False  # A column has outgrown its dictionary, and a new plan derives from it.
            if self.decision and session.database.plans.lower_the_cut(planned.binding, self.decision.reason):
                self.query.hit = None
                return not refusal  # Under `auto`, the next run has the new plan.
            return not (refusal and (validation.is_optimistic or (may_trust and refusal.reason == "source_changed")))
        binder.evaluator.check_interrupt()
        is_current = functions_stand and validation.columns_stand(any_was_loaded=generation != residency.generation)
        return is_current and self._deliver(validation)

    def _compute_for_arrays(self, planned: Planned[Prepared], binder: SessionBinder, validation: Validation) -> bool:
        """As `_compute`, but the rows are left `on_device` where that can be done."""
        session, prepared, self.on_device = self.session, planned.binding.prepared, None
        if self.is_execute:
            session.result_scan.executed = prepared
            self.delivery = self.delivery if self.may_hold else EXECUTE
            if session.is_shared or not prepared.expects_arrays:  # A shared one's owner may fetch from it directly.
                return self._compute(planned, binder, validation)
        is_local = session.database.cluster is None
        whole = array_plan(planned, session.route, binder.evaluator, self.is_execute) if is_local else None
        if whole is None:
            return self._compute(planned, binder, validation)
        if self.is_execute and self.must_discard:
            session.connection.discard_result()
        functions_stand = self._compute(whole.planned, binder, validation, whole.request)
        assert self.decision is not None
        if self.tables is None and whole.planned is not planned and was_refused(self.decision):
            return self._compute(planned, binder, validation)
        self.planned = whole.planned
        if self.tables is not None and self.decision.rows_on_device:
            self.on_device, self.delivery = self.tables.pop(), ARROW if self.is_execute else self.delivery
        return functions_stand

    def _compute(
        self,
        planned: Planned[Prepared],
        binder: SessionBinder,
        validation: Validation,
        arrays: ArrayRequest | None = None,
    ) -> bool:
        """Sets `decision`, `tables` and `refusal`. False if a function that the plan calls has been overloaded."""
        session, (binding, values), evaluator = self.session, planned, binder.evaluator
        signatures, confirm = binding.assumptions.signatures, session.overloads.confirm
        ordered = ordering_of(binding, evaluator) if self.delivery.takes_arrow else None
        direct = ordered[0] if ordered and ordered[0].picks else None
        is_direct, functions_stand = arrays is not None or (direct is not None and not direct.keys), None
        sources = validation.open(binding.scans.needs, binding.scans.leftovers)
        try:
            prepared, route = binding.prepared, session.route
            query = PlannedQuery(prepared, self.statement, sources, evaluator, route, values, is_direct, arrays)
            with session.database.paths.start(query) as execution:
                if execution.is_running and signatures:
                    with suppress(duckdb.Error):  # It is met again below.
                        functions_stand = confirm(session.connection, signatures, validation.solitude)
                # A direct result has no statement to carry the validation.
                if execution.is_running and (arrays or (ordered and (direct or binding.projection))):
                    validation.check_early()
                self.decision, self.tables, self.refusal = execution.finish()
        finally:
            validation.close()
        if functions_stand is None:
            return self.tables is None or not signatures or confirm(session.connection, signatures, validation.solitude)
        return functions_stand

    def _deliver(self, validation: Validation) -> bool:
        """Sets `result`, by running whatever is left of the statement. False if the validation fails."""
        session, delivery = self.session, self.delivery
        staged = self._stage(delivery)
        if staged.result is not None and session.tracker.is_in_transaction:
            session.connection.rows("SELECT 1")  # Fails if the transaction has been aborted.
        if self.write is not None:
            if not validation.is_consistent():
                return False
            self.has_started = True
            self.result = self.write(staged.sql)
            return True

        self.has_started = True
        if staged.result is None:
            validation.expect_statement()
        try:
            self.result = session.result_scan.run(staged, delivery)
        except duckdb.InterruptException:
            raise
        except duckdb.Error:
            if validation.is_optimistic:
                return False
            raise
        if validation.answer_stands(session.result_scan.query_id() if staged.counts else 0):
            return True
        if delivery.format != "execute":
            self.result.close()
        return False
