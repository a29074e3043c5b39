"""`explain`, `pin` and `unpin`: planning and loading without running a query."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

import duckdb
import pyarrow as pa

from massively_duck import native
from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.names import TableName, quote_name
from massively_duck.routing.decision import Decision
from massively_duck.routing.query import PlannedQuery
from massively_duck.session.answer import STATEMENT
from massively_duck.session.binding import providers
from massively_duck.session.binding.binder import SessionBinder
from massively_duck.session.binding.bound_plan import bound_plan
from massively_duck.session.binding.placeholders import Placeholders, operators
from massively_duck.session.binding.scope import names_of, scope_of
from massively_duck.session.binding.syntax import load_json
from massively_duck.session.database import Database
from massively_duck.session.obstacles import REQUESTED
from massively_duck.session.planning import current_plan
from massively_duck.session.query import UserQuery
from massively_duck.session.session import Session
from massively_duck.session.settings import OF_ANSWERS, Values, set_statements
from massively_duck.session.text.classify import effect_of
from massively_duck.session.text.embedded import split_write, with_pivot_values
from massively_duck.sources.frozen import NamedFrame
from massively_duck.sources.providers.files import Files
from massively_duck.sources.providers.frame import Frame, is_frame
from massively_duck.sources.providers.provider import TableProvider
from massively_duck.sources.snapshot import Snapshot

RESIDENT = pa.schema(
    {
        "table": pa.string(),
        "column": pa.string(),
        "encoding": pa.string(),
        "bytes": pa.int64(),
        "location": pa.string(),
        "pinned": pa.bool_(),
        "hits": pa.int64(),
        "worker": pa.string(),
    }
)

_PIN_A_RELATION = """To pin a folder or a reader's call, pass a relation: con.pin(con.sql("FROM read_parquet('…')"))."""
_SCRIPT = NotAccelerated("statement", "explain() takes one statement. Of several, the last may be accelerated.")


def second_connection(session: Session, values: Values | None) -> Session:
    """A cursor with these settings, which sees committed data and none of the caller's temporary objects."""
    cursor = session.cursor(shares_interrupt=True)
    try:
        defaults = session.database.defaults.values()
        for statement in set_statements(values or defaults, defaults, OF_ANSWERS):
            cursor.settings.is_plain_cursor = False
            cursor.connection.rows(statement)
    except BaseException:
        cursor.close()
        raise
    return cursor


@contextmanager
def _undisturbing(session: Session) -> Iterator[Session]:
    """The session itself, unless it holds a result that a statement would disturb."""
    session.interrupted.clear()
    if session.connection.is_idle():
        yield session
        return
    with closing(second_connection(session, session.settings.last_values())) as cursor:
        yield cursor


def explain(caller: Session, given: object, parameters: object = None) -> Decision:
    statement = _statement_sql(caller, given)
    router, query, effect = caller.database.router, UserQuery(statement, parameters), effect_of(statement)
    if effect.executes:
        query, effect = caller.prepared.resolve(query, effect)
    sql, execute = query.sql, query.execute
    if effect.kind != "query":
        may_aggregate = effect.may_aggregate or (effect.embeds_query and caller.may_hide_aggregate(sql))
        parts = split_write(sql) if may_aggregate else None
        if parts is None:
            caller.connection.raw.extract_statements(statement)  # Raises DuckDB's own error for bad syntax.
            return router.decline(statement, _SCRIPT if effect.kind == "script" else STATEMENT)
        sql = parts[1]
    if not (parameters or execute) and native.has_parameters(sql):
        native.with_literals(sql, [])  # Raises DuckDB's own error, which names the missing values.
    with _undisturbing(caller) as session:
        try:
            if sql.lstrip()[:5].lower() == "pivot" and not execute and session.tracker.is_in_autocommit:
                sql = with_pivot_values(sql, session.connection)
            record = session.database.workload.record_of(query)
            session.tracker.refresh(wait=session.route != "auto")
            binder = SessionBinder(session, query.with_text(sql))
            binding, values = current_plan(binder, record, at_any_cost=True)
            if execute and session is caller:
                caller.prepared.confirm(execute, sql)
        except NotAccelerated as refusal:
            if refusal.reason in ("no_plan", "no_aggregate") and session is caller and "pivot" not in sql.lower():
                # Raises DuckDB's own error, if that was the cause.
                session.connection.bind(statement if execute else sql, parameters or None)
            return router.decline(statement, refusal)
        if session.route == "duckdb":
            return router.decline(statement, REQUESTED)
        with closing(Snapshot(binding.scans.needs, session.tracker)) as snapshot:
            decision = caller.database.paths.explain(
                PlannedQuery(binding.prepared, statement, snapshot.sources(), binder.evaluator, session.route, values)
            )
    if caller.database.plans.lower_the_cut(binding, decision.reason):
        return explain(caller, statement, parameters)
    return decision


def _statement_sql(session: Session, given: object) -> str:
    if isinstance(given, duckdb.DuckDBPyRelation):
        return _relation_sql(session, given)
    sql = given.query if isinstance(given, duckdb.Statement) else given
    if not isinstance(sql, str):
        raise TypeError(f"expected SQL or a relation, not {type(given).__name__}")
    return sql


def _relation_sql(session: Session, relation: object) -> str:
    if (sql := native.relation_sql(relation, session.connection.raw)) is not None:
        return sql
    raise duckdb.InvalidInputException("Invalid Input Error: The relation belongs to another connection or cursor.")


def pin(caller: Session, table: object, columns: Sequence[str] | str | None, frozen: bool = False) -> int:
    """Returns the number of columns pinned. A frame's last pin says whether it is frozen."""
    names = None if columns is None else _column_names(columns)
    with _undisturbing(caller) as session:
        scans = None if is_frame(table) else _scans(caller, session, table)
        frames = [table] if scans is None else [each.value() for each in scans[0] if isinstance(each, Frame)]
        if frames and session is not caller:
            raise duckdb.ResourceInUseException("Fetch the rest of this connection's result before pinning a frame.")
        if frozen and not frames:
            raise duckdb.InvalidInputException(
                f"Invalid Input Error: frozen=True is for data frames, and {table} reads none. Pin it without: "
                "changes to tables and files are noticed."
            )
        promises = session.connection.frozen
        for frame in frames:
            promises.freeze(frame, _named_frames(session.database)) if frozen else promises.thaw(frame)
        try:
            needs, _held = _scans(caller, session, table) if frames or scans is None else scans
            if names is not None:
                needs = _only(needs, names)
            _load_and_keep(session, needs)
        except BaseException:
            for frame in frames:
                promises.thaw(frame)
            raise
        return sum(map(len, needs.values()))


def _column_names(columns: object) -> list[str]:
    names: list[Any] = list(columns) if isinstance(columns, Iterable) and not isinstance(columns, str) else [columns]
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"columns must be a name or a list of names, not {columns!r}")
    return names


def _load_and_keep(session: Session, needs: dict[TableProvider, frozenset[str]]) -> None:
    database, check_interrupt = session.database, session.settings.evaluator().check_interrupt
    with closing(Snapshot(needs, session.tracker)) as snapshot:
        for columns, source in zip(needs.values(), snapshot.sources().values(), strict=True):
            with database.router.timing_pin(source, columns):
                if database.cluster is None or not database.cluster.pin(source, columns, check_interrupt):
                    database.engine.residency.pin(source, columns, check_interrupt)


def unpin(caller: Session, table: object) -> None:
    database = caller.database
    if table is None:
        database.freshness.frozen.clear()
        _free(database, None)
        return
    with _undisturbing(caller) as session:
        # By the name that `resident` shows: files however they were read, and whatever no longer exists.
        label = os.fsdecode(table) if isinstance(table, str | os.PathLike) else None
        listed = [provider for provider in database.providers.known() if provider.label == label]
        try:
            found = [*_scans(caller, session, table)[0], *(each for each in listed if isinstance(each, Files))]
        except (duckdb.Error, NotAccelerated):
            if not (found := listed):
                raise
        for frame in [each.value() for each in found if isinstance(each, Frame)]:
            database.freshness.frozen.thaw(frame)
            found += (each for each in database.providers.known() if isinstance(each, Frame) and each.value() is frame)
        for name in {provider.name for provider in found}:
            _free(database, name)


def _free(database: Database, name: TableName | None) -> None:
    database.engine.unpin(name)
    if database.cluster is not None:
        database.cluster.free(name)


def _named_frames(database: Database) -> list[NamedFrame]:
    with database.lock:
        sessions = [session for session in database.sessions if isinstance(session, Session)]
    return [named for session in sessions for named in session.frames.copy().values()]


def resident(session: Session) -> pa.Table:
    database = session.database
    database.providers.sweep()
    database.providers.free_rewritten()
    held: list[tuple[str | None, Any]] = [(None, row) for row in database.engine.residency.rows()]
    held += database.cluster.resident() if database.cluster else ()
    rows = [dict(zip(RESIDENT.names, (*row, worker), strict=True)) for worker, row in held]
    return pa.Table.from_pylist(rows, RESIDENT)


def _scans(caller: Session, session: Session, table: object) -> tuple[dict[TableProvider, frozenset[str]], object]:
    """The columns that reading all of `table` would scan, and what must be kept alive meanwhile."""
    session.tracker.refresh(wait=True)
    if is_frame(table):
        handle = session.connection.hold(table)
        frame, _ = providers.frame(session, table, "frame", quote_name(handle.name), None, {})
        return {frame: _resident_columns(frame, list(frame.columns))}, handle

    is_relation = isinstance(table, duckdb.DuckDBPyRelation)
    query = _relation_sql(caller, table) if is_relation else f"SELECT * FROM {_table_sql(session, table)}"
    scope = scope_of(session)
    try:
        bound = bound_plan(session, query, scope, Placeholders(session, names_of(session, scope)))
    except NotAccelerated:
        try:
            session.connection.bind(query)  # Raises DuckDB's own error, if that was the cause.
        except (duckdb.CatalogException, duckdb.BinderException) as error:
            if isinstance(table, str | os.PathLike) and (os.path.exists(table) or "(" in str(table)):
                raise type(error)(f"{error}\n{_PIN_A_RELATION}") from None
            raise
        raise
    by_name = {**{provider.name: provider for provider in bound.placeholders.providers}, **bound.tables}
    needs: dict[TableProvider, frozenset[str]] = {}
    for scan in operators(load_json(bound.plan_json)):
        if scan["type"] == "LOGICAL_GET" and scan["qname"]["path"][-1] == "seq_scan":
            provider = by_name[TableName(*scan["function_data"]["qualified_name"]["path"])]
            indexes = [column["index"] for column in scan["column_indexes"]]
            names = [scan["names"][index] for index in indexes if index < len(scan["names"])]
            needs[provider] = needs.get(provider, frozenset()) | _resident_columns(provider, names)
    if not needs:
        raise NotAccelerated("source", f"{table} reads no table, Parquet or CSV file, or data frame.")
    return needs, bound


def _table_sql(session: Session, table: object) -> str:
    if not isinstance(table, str | os.PathLike):
        raise TypeError(f"expected a name, a path, a relation or an eager data frame, not {type(table).__name__}")
    name = os.fsdecode(table)
    parts = native.name_parts(name)
    if session.connection.kind_of([name]) == "none" and session.connection.kind_of(parts) != "none":
        return ".".join(map(quote_name, parts))
    return quote_name(name)


def _resident_columns(provider: TableProvider, names: Sequence[str]) -> frozenset[str]:
    return frozenset(name for name in names if provider.columns[name].can_be_resident)


def _only(needs: dict[TableProvider, frozenset[str]], columns: Sequence[str]) -> dict[TableProvider, frozenset[str]]:
    wanted = {column.lower(): column for column in columns}
    chosen = {provider: frozenset(name for name in provider.columns if name.lower() in wanted) for provider in needs}
    if missing := wanted.keys() - {name.lower() for names in chosen.values() for name in names}:
        labels = ", ".join(provider.label for provider in needs)
        raise duckdb.BinderException(f'Binder Error: Column "{wanted[min(missing)]}" was not found in {labels}')
    return {provider: names for provider, names in chosen.items() if names or not wanted}
