"""Plans a statement that DuckDB answers, on a cursor of ours, and credits its tables with the time that it took.

The cursor has the caller's settings but none of its temporary objects. It shares plans with the caller only as any
other cursor does, so a name that means something else to it can mislead an estimate and never an answer.
"""

from __future__ import annotations

import logging
import weakref
from contextlib import closing
from functools import partial
from time import thread_time

from massively_duck.plan.decline import NotAccelerated
from massively_duck.routing.admission import is_tiny
from massively_duck.routing.decision import Decision
from massively_duck.routing.prepared import Prepared
from massively_duck.routing.query import PlannedQuery
from massively_duck.session.binding.binder import SessionBinder
from massively_duck.session.cache.plan_cache import Planned
from massively_duck.session.database import Database
from massively_duck.session.deferred import Deferred
from massively_duck.session.obstacles import NOT_WORTH_PLANNING
from massively_duck.session.planning import bind, cached_plan
from massively_duck.session.session import Session
from massively_duck.session.settings import OF_ANSWERS, set_statements
from massively_duck.session.text.classify import effect_of
from massively_duck.session.text.embedded import split_write
from massively_duck.sources.freshness.tracker import Tracker
from massively_duck.sources.providers.table import Table
from massively_duck.sources.snapshot import Snapshot

log = logging.getLogger("massively_duck")

LONGEST_REST = 31  # Runs of a statement whose table is rewritten each time.

# The caller may read the decision meanwhile, so the wording comes after the numbers that it quotes.
_LEARNT = ("estimates_ms", "describe", "upfront_ms", "queries_until_load", "steps", "missing", "wording", "reason")
_NEEDS_CALLER = NotAccelerated(
    NOT_WORTH_PLANNING.reason, "Only its own connection can plan this statement, which did not yet seem worth the wait."
)


def advance(deferred: Deferred) -> None:
    """Plans the statement if that is still to do, and credits it if DuckDB has answered."""
    database = deferred.database()
    if database is None or deferred.is_done or not database.providers.context.background:
        return
    if deferred.outcome is None and database.polled_schema != database.freshness.schema_version:
        database.planner.hold(partial(advance, deferred))
        return
    allowance, started = database.router.allowance, thread_time()
    try:
        session = _stand_in(database, deferred)
        outcome = deferred.outcome = deferred.outcome or _plan(session, deferred)
        deferred.is_done = deferred.duckdb_ms is not None
        if isinstance(outcome, NotAccelerated):
            _decline(deferred, outcome)
        elif deferred.is_done:
            _credit(session, deferred, outcome)
    except Exception as error:
        if database.planner.closing.is_set():  # Closing interrupts the cursor, which is no failure of the plan.
            return
        log.debug("Planning failed in the background: %s", deferred.query.sql, exc_info=True)
        deferred.is_done = True
        deferred.outcome = NotAccelerated("planning_failed", f"Planning failed: {type(error).__name__}.")
        deferred.decision.fall_back(deferred.outcome)
    if deferred.is_done:
        database.router.amend(deferred.decision)
    allowance.charge_background((thread_time() - started) * 1e3, deferred.duckdb_ms)


def _stand_in(database: Database, deferred: Deferred) -> Session:
    """The database's cursor for planning, which is made anew for other settings."""
    defaults = database.defaults.values()
    statements = set_statements(deferred.settings or defaults, defaults, OF_ANSWERS)
    if database.stand_in is None or database.stand_in[0] != statements:
        tracker = Tracker(database.freshness, database.freshness.open_cursor())
        # By a proxy, since the database is closed as soon as nothing refers to it.
        session = Session(weakref.proxy(database), tracker, "auto", False, None, database.planner.closing, is_ours=True)
        session.settings.is_plain_cursor = not statements
        for statement in statements:
            session.connection.rows(statement)
        database.stand_in = statements, session
    session = database.stand_in[1]
    session.overloads_cell = deferred.overloads_cell
    vars(session).pop("overloads", None)
    return session


def _plan(session: Session, deferred: Deferred) -> Planned[Prepared] | NotAccelerated:
    query, record = deferred.query, deferred.record
    if effect_of(query.sql).kind != "query":
        parts = split_write(query.sql)
        if parts is None:
            return NotAccelerated("statement", "The aggregate is in a form of statement that is left to DuckDB.")
        query = query.with_text(parts[1])
    binder = SessionBinder(session, query)
    # DuckDB's own bind would open a pipe or a URL a second time.
    binder.expects_files = "read_" in query.sql.lower() or "/" in query.sql.partition("'")[2]
    version = binder.own_scope.catalog_version
    try:
        planned = cached_plan(binder)
        if planned is None and record.wasted_ms > 0 and record.declined_under == version:
            return NOT_WORTH_PLANNING
        planned = planned or bind(binder, record)
    except NotAccelerated as refusal:
        return NotAccelerated(refusal.reason, refusal.detail)  # Its traceback would hold the database.
    return planned


def _decline(deferred: Deferred, refusal: NotAccelerated) -> None:
    if refusal.reason != "no_plan":
        deferred.decision.fall_back(refusal)
    elif deferred.is_done:  # The caller's connection did bind it.
        deferred.record.needs_caller = True
        deferred.decision.fall_back(_NEEDS_CALLER)
        if (caller := deferred.caller()) is not None:
            caller.reads_own_objects = True


def _credit(session: Session, deferred: Deferred, planned: Planned[Prepared]) -> None:
    binding, record = planned.binding, deferred.record
    needs = binding.scans.needs
    rewritten = max((table.write_times().rewritten for table in needs if isinstance(table, Table)), default=0)
    was_in_vain = record.credited_at is not None and rewritten > record.credited_at
    record.credited_at, record.rest = deferred.clock, min(2 * record.rest + 1, LONGEST_REST) if was_in_vain else 0
    record.rests_until = record.runs.times + record.rest if record.rest and record.runs else 0
    if rewritten > deferred.clock:
        deferred.decision.fall_back(NotAccelerated("source_changed", "A table was rewritten before it was planned."))
        return
    with closing(Snapshot(needs, session.tracker)) as snapshot:
        sources, evaluator = snapshot.sources(), session.settings.evaluator()
        record.reads_little = all(is_tiny(source.estimated_rows()) for source in sources.values())
        # One slow run over tiny sources is more likely a stall.
        if record.is_trivial or (record.reads_little and record.runs is not None and record.runs.times < 2):
            deferred.decision.fall_back(NOT_WORTH_PLANNING)
            return
        query = PlannedQuery(binding.prepared, deferred.decision.sql, sources, evaluator, "auto", planned.values)
        _complete(deferred.decision, session.database.paths.observe(query, deferred.duckdb_ms))
    session.database.plans.lower_the_cut(binding, deferred.decision.reason)
    record.columns = binding.prepared.columns
    if deferred.is_plain_cursor and not record.reads_little:  # Then the caller finds the plan in the cache.
        record.bound_under = session.database.freshness.catalog_version


def _complete(decision: Decision, learnt: Decision) -> None:
    for name in _LEARNT:
        setattr(decision, name, getattr(learnt, name))
