"""Gets a query its plan: from the cache if it is there, and else by a bind, if that is worth its cost."""

from __future__ import annotations

import re
from functools import partial
from time import perf_counter
from typing import TYPE_CHECKING

import duckdb

from massively_duck.plan.decline import NotAccelerated
from massively_duck.session.binding.binder import SessionBinder
from massively_duck.session.binding.bound_plan import BoundPlan
from massively_duck.session.cache.protocols import PASSING_REASONS, ResultSchema, WrongPlan
from massively_duck.session.obstacles import NO_AGGREGATE, NOT_WORTH_PLANNING, is_worth_binding, may_wait_for_load
from massively_duck.session.query import UserQuery
from massively_duck.session.session import Session
from massively_duck.session.workload import TemplateRecord
from massively_duck.sources.providers.provider import Caller

if TYPE_CHECKING:
    from massively_duck.routing.prepared import Prepared
    from massively_duck.session.cache.plan_cache import Planned

# A statement this long holds a list of values that would take longer to plan than to run.
MOST_CHARACTERS = 500_000
# A statement is planned while its caller waits if no more than this share of the values that it reads is missing.
MOST_MISSING = 0.1

_WORD = re.compile(r"\w+")


def cached_plan(binder: SessionBinder) -> Planned[Prepared] | None:
    """As of the last refresh. Raises the `NotAccelerated` that the query met before."""
    query, scope = binder.query, binder.scope
    if scope is None:
        return None
    last: Planned[Prepared] | None = query.hit[1] if query.hit is not None and query.hit[0] == scope else None
    if last is not None and binder.still_holds(last.binding.assumptions) and binder.suits(last.binding.plan):
        return last
    try:
        planned = binder.database.plans.cached(query.statement(), binder)
    except WrongPlan:
        binder.session.tracker.refresh(wait=True)
        if SessionBinder(binder.session, query).scope == scope:
            raise
        return None  # The catalog had changed, which is no fault of the cache.
    if planned is not None and not planned.binding.reads_clock:
        query.hit = scope, planned
    return planned


def known_schema(session: Session, query: UserQuery) -> ResultSchema | None:
    """None unless the cache has the query's plan, and it reads no variable."""
    try:
        binder = SessionBinder(session, query)
        planned = cached_plan(binder)
    except (duckdb.InterruptException, WrongPlan):
        raise
    except Exception:
        return None  # Running the query meets the same failure, and reports it.
    return None if planned is None or binder.held else planned.binding.schema


def current_plan(binder: SessionBinder, record: TemplateRecord, *, at_any_cost: bool = False) -> Planned[Prepared]:
    """For a binder that was made after a refresh. Raises `NotAccelerated`."""
    session, planned = binder.session, cached_plan(binder)
    if planned is None:
        planned = bind(binder, record) if at_any_cost or session.route != "auto" else _bind_if_it_pays(binder, record)
    if at_any_cost:
        record.overhead_ms = 0.0
    record.bound_under = binder.own_scope.catalog_version
    if planned.binding.reads_clock and session.tracker.is_in_transaction:
        raise NotAccelerated("transaction", "The query reads the clock, which stands still inside a transaction.")
    return planned


def bind(binder: SessionBinder, record: TemplateRecord) -> Planned[Prepared]:
    """Raises `NotAccelerated`."""
    if len(binder.query.sql) > MOST_CHARACTERS:
        raise NotAccelerated("too_large", f"The statement is longer than {MOST_CHARACTERS:,} characters.")
    plans, started = binder.database.plans, perf_counter()
    try:
        planned = plans.bind(binder.query.statement(), binder)
    except NotAccelerated as refusal:
        if refusal.reason not in PASSING_REASONS:
            record.bound_under = record.declined_under = binder.own_scope.catalog_version
            record.wasted_ms = (perf_counter() - started) * 1e3
            record.has_no_aggregate = refusal.reason == NO_AGGREGATE.reason
        raise
    record.wasted_ms, record.has_no_aggregate = 0.0, False
    return planned


def _bind_if_it_pays(binder: SessionBinder, record: TemplateRecord) -> Planned[Prepared]:
    session, started = binder.session, perf_counter()
    if not is_worth_binding(session, binder.query.sql, record):
        raise NotAccelerated(NOT_WORTH_PLANNING.reason, NOT_WORTH_PLANNING.detail)
    binder.admit = partial(_admit, session, binder.query.sql, record)
    try:
        return bind(binder, record)
    except NotAccelerated:
        session.database.gate.allowance.charge((perf_counter() - started) * 1e3)
        raise


def _admit(session: Session, sql: str, record: TemplateRecord, bound: BoundPlan) -> None:
    """Stops after the bind unless the statement may be accelerated now, or cannot be planned in the background."""
    database, providers = session.database, bound.providers
    session.reads_own_objects = not all(provider.background for provider in providers.values())
    if session.reads_own_objects or record.needs_caller or may_wait_for_load(session, sql, record):
        return
    # An earlier plan knows the columns. The bound one lists all behind a star, so the text's words are a closer guess.
    known = record.columns if record.columns.keys() <= providers.keys() else {}
    words = set() if known else set(_WORD.findall(sql.lower()))
    residency, caller = database.engine.residency, Caller(session.connection)
    largest = held_values = missing_values = 0
    for name, provider in providers.items():
        if known and name not in known:
            continue
        columns = known[name] if known else [column for column in provider.columns if column.lower() in words]
        held = residency.peek(name)
        rows = held.rows if held else provider.estimated_rows(caller)
        present = {*(held.columns if held else ()), *(residency.pinned(name) or ())}
        missing = len(set(columns) - present) if present else max(len(columns), 1)
        held_values += rows * (max(len(columns), 1) - missing)
        missing_values += rows * missing
        largest = max(largest, rows)
    if missing_values > MOST_MISSING * held_values or not database.gate.worth_planning(record.runs, largest):
        raise NotAccelerated(NOT_WORTH_PLANNING.reason, NOT_WORTH_PLANNING.detail)
