"""Answers one statement that may hold an aggregate: by acceleration if that works, and else by DuckDB."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from time import perf_counter
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeVar

import duckdb

from massively_duck.plan.decline import NotAccelerated, cause_of
from massively_duck.routing.admission import PLANNING_SHARE
from massively_duck.routing.decision import Decision
from massively_duck.session.callers import see_through_this_package
from massively_duck.session.handover import after_duckdb, before_duckdb
from massively_duck.session.obstacles import EXITING, NO_AGGREGATE, NOT_WORTH_PLANNING, add_overhead, obstacle
from massively_duck.session.query import UserQuery
from massively_duck.session.results.delivery import EXECUTE, Delivery
from massively_duck.session.session import Session
from massively_duck.session.workload import SLOW_MS, TemplateRecord
from massively_duck.sources.freshness.effect import StatementEffect

if TYPE_CHECKING:
    from massively_duck.session.accelerate import Attempt

T = TypeVar("T")

# Runs a statement with its parameters on the plain connection.
Plain = Callable[[Any, Any], Any]


BUSY = NotAccelerated("busy", "The connection is in use by another call; give each thread its own cursor.")
PARAMETERS = NotAccelerated("parameters", "Parameters are planned only when given as a list, a tuple or a dict.")
STATEMENT = NotAccelerated("statement", "This form of statement is left to DuckDB.")
INTERRUPTED = NotAccelerated("interrupted", "The query was stopped before a route had answered it.")
# DuckDB is likely to answer such a query again, so the time spent on finding that out is limited.
_LASTING = frozenset(
    (NOT_WORTH_PLANNING.reason, "cheapest", "small_gain", "proof_too_costly", "not_resident", "loading", "not_compiled")
)
_NO_FAILURE = (NO_AGGREGATE.reason, EXITING.reason)
_NOT_THE_STATEMENTS = (NotAccelerated, duckdb.InterruptException)


@dataclass(slots=True)
class Unplanned:
    """Stands for the decision on a query that the router never saw, until someone asks for it."""

    sql: str
    refusal: NotAccelerated
    elapsed_ms: float | None = None


def answer_unplanned(session: Session, unplanned: Unplanned, run: Callable[..., T], *arguments: Any) -> T:
    """Records the query before it runs, since it may fail, or call a SQL function that runs a query of its own."""
    session.record(unplanned)
    started = perf_counter()
    result = run(*arguments)
    unplanned.elapsed_ms = (perf_counter() - started) * 1e3
    return result


def answer(
    session: Session,
    query: UserQuery,
    record: TemplateRecord,
    effect: StatementEffect,
    delivery: Delivery,
    plain: Plain,
    sent: Any,
    must_discard: bool,
) -> tuple[Any, Attempt | None]:
    """Records the decision. Returns the result, and the attempt if that made it.

    `sent` is the caller's text or parsed statement.
    With `must_discard` the connection may still hold the result of an earlier `execute`.
    """
    started, parameters, decision = perf_counter(), query.parameters, None
    is_usable = parameters is None or isinstance(parameters, list | tuple | dict)
    refusal = obstacle(session, query.sql, record) if is_usable else PARAMETERS
    if refusal is None:
        may_hold = record.may_hold_result and delivery is EXECUTE and effect.kind == "query"
        attempt: Attempt = _accelerator().Attempt(session, query.as_sent, query, record, delivery, may_hold)
        if not session.busy.acquire(blocking=False):
            refusal = BUSY
        else:
            try:
                refusal = attempt.accelerate(effect, plain, must_discard)
            except BaseException:
                session.record(attempt.decision or Unplanned(query.as_sent, INTERRUPTED))
                raise
            finally:
                session.busy.release()
        if attempt.result is not None:
            session.database.gate.finish(attempt.decision, (perf_counter() - started) * 1e3)  # type: ignore[arg-type]
            session.record(attempt.decision)
            return attempt.result, attempt
        if refusal is None or attempt.tables is None:
            decision = attempt.decision
        outcome = decision or refusal
        if outcome is not None and outcome.reason in _LASTING:
            add_overhead(session, record, (perf_counter() - started) * 1e3)
    if decision is None:
        assert refusal is not None
        decision = session.database.gate.decline(query.as_sent, refusal)
    is_failure = refusal is not None and refusal.reason not in _NO_FAILURE and effect.kind == "query"
    is_strict = is_failure and session.strict and session.route in ("zonemap", "kernel")
    run = partial(session.runner.run, effect, plain, sent, parameters)
    result = _fall_back(session, query, record, decision, run, is_strict)
    elapsed_ms = (perf_counter() - started) * 1e3
    if effect.may_aggregate or session.route != "auto" or not _is_routine(decision, elapsed_ms):
        _finish(session, decision, elapsed_ms)
    else:
        decision.elapsed_ms = elapsed_ms
        session.database.gate.allowance.earn(elapsed_ms * PLANNING_SHARE)
        session.record(decision)
    return result, None


def _is_routine(decision: Decision, elapsed_ms: float) -> bool:
    """Whether a query that shows no aggregate stays out of the history, which lookups through a view would fill."""
    is_quick = decision.reason == NOT_WORTH_PLANNING.reason and elapsed_ms < SLOW_MS
    return is_quick or decision.reason == NO_AGGREGATE.reason


@cache
def _accelerator() -> ModuleType:
    """Imported at first use, since a program that plans nothing should not wait for PyArrow and the binder."""
    from massively_duck.session import accelerate

    see_through_this_package()
    return accelerate


def _fall_back(
    session: Session,
    query: UserQuery,
    record: TemplateRecord,
    decision: Decision,
    run: Callable[[], Any],
    is_strict: bool,
) -> Any:
    """Even in strict mode DuckDB runs the query: if it raises, that is the error that the user should see."""
    may_defer = decision.reason == NOT_WORTH_PLANNING.reason
    deferred = before_duckdb(session, query, record, decision) if may_defer else None
    started = perf_counter()
    try:
        result = run()
        if is_strict:
            result.complete() if result is session.connection.raw else result.drain()
            raise NotAccelerated(decision.reason, decision.detail)
    except BaseException as error:
        is_unexplained = decision.reason == "planning_failed"
        if is_unexplained and isinstance(error, duckdb.Error) and not isinstance(error, _NOT_THE_STATEMENTS):
            rejected = NotAccelerated("no_plan", f"DuckDB rejects the statement: {cause_of(error)}.")
            decision = session.database.gate.decline(query.as_sent, rejected)
        _finish(session, decision, None)
        raise
    duckdb_ms = session.database.workload.last_ms = (perf_counter() - started) * 1e3
    record.add_run(duckdb_ms)
    if may_defer:
        after_duckdb(session, query, record, decision, deferred)
    return result


def _finish(session: Session, decision: Decision, elapsed_ms: float | None) -> None:
    session.database.gate.finish(decision, elapsed_ms)
    session.record(decision)
