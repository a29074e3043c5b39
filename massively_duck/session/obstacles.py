"""Says whether a query is to be planned while its caller waits. Importing it loads no part of the planner."""

from __future__ import annotations

from massively_duck.plan.decline import NotAccelerated
from massively_duck.routing.admission import PLAINLY_SLOW_MS, Runs, is_negligible
from massively_duck.routing.cost.rates import PLANNING_MS
from massively_duck.session.planner_thread import is_planner_imported
from massively_duck.session.session import Session
from massively_duck.session.workload import TemplateRecord

NO_AGGREGATE = NotAccelerated("no_aggregate", "The query has no aggregate, so there is nothing to accelerate.")
REQUESTED = NotAccelerated("requested", "The route 'duckdb' was requested.")
FORKED = NotAccelerated("forked", "A forked child cannot use its parent's device; connect again in the child.")
EXITING = NotAccelerated("closed", "The process is exiting, and has released its device.")
NOT_WORTH_PLANNING = NotAccelerated(
    "not_worth_planning", "Planning this statement would likely cost more than it could save; explain() plans it."
)

# What a template may cost its callers in vain, beyond its share of DuckDB's time.
MOST_OVERHEAD_MS = 2 * PLANNING_MS


def obstacle(session: Session, sql: str, record: TemplateRecord) -> NotAccelerated | None:
    """Why the query is not even to be looked up in the plan cache."""
    database = session.database
    if session.route == "duckdb" or session.closed:
        return REQUESTED
    if database.forked:
        return FORKED
    if database.is_shut_down:
        return EXITING
    if session.route != "auto":
        return None
    if record.overhead_ms > MOST_OVERHEAD_MS and _is_resting(session, record):
        return NOT_WORTH_PLANNING
    if record.bound_under == database.freshness.catalog_version or is_worth_binding(session, sql, record):
        return None
    return NOT_WORTH_PLANNING


def is_worth_binding(session: Session, sql: str, record: TemplateRecord) -> bool:
    """Runs with other constants count as repeats, since one plan will serve them all."""
    database = session.database
    if session.route != "auto":
        return True
    if record.is_trivial or (record.wasted_ms > 0 and record.declined_under == database.freshness.catalog_version):
        return False
    if (rows := database.providers.most_resident_rows()) and database.gate.worth_planning(record.runs, rows):
        return True
    if may_wait_for_load(session, sql, record):
        return True
    if record.needs_caller or session.reads_own_objects or not database.providers.context.background:
        runs = record.runs or Runs(1, database.workload.last_ms)
        return is_planner_imported() and database.gate.worth_planning(runs, 0)
    return False


def may_wait_for_load(session: Session, sql: str, record: TemplateRecord) -> bool:
    """Whether the router should have the chance to load the columns first, or to find them on the disk or a cluster."""
    database = session.database
    cluster = database.cluster
    if database.options.column_cache or (cluster is not None and cluster.tables.holds_any):
        return record.runs is None or record.runs.least_ms > PLAINLY_SLOW_MS
    likely_ms = record.runs.least_ms if record.runs else database.workload.last_ms
    if likely_ms <= PLAINLY_SLOW_MS or not is_planner_imported():
        return False
    return is_negligible(sql, likely_ms, database.providers.most_resident_rows() > 0 and database.engine.device.is_gpu)


def add_overhead(session: Session, record: TemplateRecord, ms: float) -> None:
    """Notes what the caller waited for a query that DuckDB answered, and would answer again until something loads."""
    record.overhead_ms = min(record.overhead_ms + ms, 4 * MOST_OVERHEAD_MS)  # One stall must not last for good.
    record.overhead_under = session.database.engine.residency.generation


def _is_resting(session: Session, record: TemplateRecord) -> bool:
    if record.overhead_under != session.database.engine.residency.generation:
        record.overhead_ms = 0.0
    return record.overhead_ms > 0
