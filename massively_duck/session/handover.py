"""Decides which of the statements that went straight to DuckDB are planned in the background, and hands them over."""

from __future__ import annotations

import weakref
from contextlib import suppress
from functools import cache, partial
from importlib.util import find_spec

import duckdb

from massively_duck import native
from massively_duck.engine.idle import WORTH_A_PAUSE_MS
from massively_duck.plan.decline import NotAccelerated
from massively_duck.routing.admission import PLAINLY_SLOW_MS, Runs
from massively_duck.routing.decision import Decision
from massively_duck.session.deferred import Deferred
from massively_duck.session.planner_thread import is_planner_imported
from massively_duck.session.query import UserQuery
from massively_duck.session.session import Session
from massively_duck.session.workload import TemplateRecord

PLANNING = NotAccelerated("planning", "DuckDB answered at once, and the statement is planned in the background.")


def before_duckdb(session: Session, query: UserQuery, record: TemplateRecord, decision: Decision) -> Deferred | None:
    """Has a statement planned beside DuckDB if it is expected to be slow: as it was, or as the one before it was."""
    runs = record.runs or Runs(1, session.database.workload.last_ms)
    if runs.least_ms < PLAINLY_SLOW_MS or not _is_worth_it(session, record, runs) or not _may_start(session, runs):
        return None
    with suppress(duckdb.Error):
        session.settings.evaluator()
    deferred = _deferred(session, query, record, decision)
    _submit(session, deferred)
    return deferred


def after_duckdb(
    session: Session, query: UserQuery, record: TemplateRecord, decision: Decision, deferred: Deferred | None
) -> None:
    """Has the statement credited with the time that `record` has just been given, and planned if it is not yet."""
    runs, database = record.runs, session.database
    assert runs is not None
    is_new = deferred is None
    if deferred is None:
        if not _is_worth_it(session, record, runs):
            return
        deferred = _deferred(session, query, record, decision)
    deferred.duckdb_ms = runs.last_ms
    if is_new and not _may_start(session, runs):
        database.workload.unplanned_ms += runs.last_ms
        database.planner.hold(partial(_advance, deferred))
        if runs.last_ms > WORTH_A_PAUSE_MS:
            database.planner.idle.submit(None, partial(_submit_in_a_pause, deferred))
    else:
        _submit(session, deferred)


def _is_worth_it(session: Session, record: TemplateRecord, runs: Runs) -> bool:
    if record.is_trivial or runs.times < record.rests_until:
        return False
    needs_caller = record.needs_caller or not session.database.providers.context.background
    # For such a statement the background can do no more than import the planner.
    return not (needs_caller and is_planner_imported()) and session.database.gate.allowance.covers_background(runs)


def _may_start(session: Session, runs: Runs) -> bool:
    """Only earlier statements pay for importing the planner, so a script of one query never imports it."""
    database = session.database
    earlier_ms, device = database.workload.unplanned_ms, database.options.local_device[0]
    return is_planner_imported() or database.gate.allowance.covers_import(runs, earlier_ms, _expects_gpu(device))


@cache
def _expects_gpu(device: str) -> bool:
    """A guess that loads no library: whoever has installed CuPy has a GPU."""
    return find_spec("cupy") is not None if device == "auto" else device.startswith(("cuda", "webgpu"))


def _deferred(session: Session, query: UserQuery, record: TemplateRecord, decision: Decision) -> Deferred:
    database, settings = session.database, session.settings
    return Deferred(
        weakref.ref(database),
        weakref.ref(session),
        UserQuery(query.sql, native.copied(query.parameters) if query.parameters else None, execute=query.execute),
        record,
        decision,
        None if settings.is_plain_cursor else settings.last_values(),
        settings.is_plain_cursor,
        session.overloads_cell,
        database.freshness.log.clock,
    )


def _submit(session: Session, deferred: Deferred) -> None:
    """Any poll is made here, since in the background the caller's running statement could pass for a foreign one."""
    database = session.database
    if database.providers.context.background and deferred.outcome is None:
        deferred.decision.fall_back(PLANNING)
        version = database.freshness.schema_version
        if database.polled_schema != version:
            with suppress(NotAccelerated, duckdb.Error):
                database.freshness.refresh(wait=False)
                database.polled_schema = version
    if not is_planner_imported() and database.workload.last_ms > PLAINLY_SLOW_MS:
        from massively_duck.devices.primary_context import open_early

        open_early(database.options.local_device[0])  # The first plans of such queries will ask for the GPU.
    database.planner.submit(partial(_advance, deferred))


def _submit_in_a_pause(deferred: Deferred) -> bool:
    """Importing the planner then costs no query anything."""
    session = deferred.caller()
    if session is not None and not session.closed:
        _submit(session, deferred)
    return True


def _advance(deferred: Deferred) -> None:
    # Not at the top, since the planner is imported on the thread that calls this.
    from massively_duck.session.background_planning import advance

    advance(deferred)
