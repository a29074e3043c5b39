"""The connection that users hold. It forwards to DuckDB's, and sends statements through the dispatcher."""

from __future__ import annotations

import warnings
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self

import duckdb

from massively_duck import native
from massively_duck.client import native_relation
from massively_duck.client.appender import Appender
from massively_duck.client.frozen_relations import FrozenRelations
from massively_duck.client.on_demand import inspection, install_functions, is_frame
from massively_duck.client.relations import relation
from massively_duck.plan.names import folded
from massively_duck.routing.decision import Decision
from massively_duck.session.answer import Unplanned
from massively_duck.session.dispatch import Dispatcher
from massively_duck.session.options import parse_route, parse_strict
from massively_duck.session.session import Session
from massively_duck.session.text.classify import effect_of
from massively_duck.sources.freshness.effect import ANYTHING, SCHEMA, StatementEffect, Write
from massively_duck.sources.frozen import as_duckdb_reads

if TYPE_CHECKING:
    import pyarrow as pa

    from massively_duck.engine.engine import Engine
    from massively_duck.routing.router import Router

_REGISTER = StatementEffect("other", (SCHEMA,))
_VIEW_SQL = "SELECT sql FROM system.main.duckdb_views() WHERE temporary AND view_name = $1"


class Connection:
    """A DuckDB connection whose aggregate queries may be answered by zone maps or kernels."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._raw = session.connection.raw
        self._dispatcher = Dispatcher(session, install_functions)
        self._frozen_relations = FrozenRelations(self._dispatcher)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """DuckDB's class cannot be subclassed, and libraries test for it with `isinstance`."""
        return duckdb.DuckDBPyConnection

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name in ("_raw", "_session", "_dispatcher"):
            raise AttributeError(name)
        return getattr(native_relation.Seam(self._dispatcher) if name.startswith("_") else self._raw, name)

    def __dir__(self) -> list[str]:
        return sorted({*dir(Connection), *dir(self._raw)})

    def __repr__(self) -> str:
        return f"<massively_duck.Connection device={self._engine.device.name!r} route={self._session.route!r}>"

    def __reduce__(self) -> Any:
        return self._session.__reduce__()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    @property
    def _router(self) -> Router:
        return self._session.database.router

    @property
    def _engine(self) -> Engine:
        return self._session.database.engine

    # Statements

    def execute(self, query: duckdb.Statement | str, parameters: object = None) -> Self:
        """Runs a statement. Its result is then fetched from the connection."""
        return self if self._dispatcher.execute(query, parameters) is not None else None  # type: ignore[return-value]

    def executemany(self, query: duckdb.Statement | str, parameters: object = None) -> Self:
        """Runs a statement once for each list of parameters."""
        self._dispatcher.execute_many(query, parameters)
        return self

    def sql(self, query: duckdb.Statement | str, *, alias: str = "", params: object = None) -> duckdb.DuckDBPyRelation:
        """A lazy relation for a query. Any other statement runs now."""
        if self._session.connection.frozen:
            return self._frozen_relations.relation(query, alias, params)  # type: ignore[no-any-return]
        return relation(self._dispatcher, query, alias, params)  # type: ignore[no-any-return]

    query = from_query = sql

    def begin(self) -> Self:
        return self._perform(effect_of("BEGIN"), self._raw.begin)

    def commit(self) -> Self:
        self._dispatcher.release_held()
        self._session.runner.commit_if_open()
        return self

    def rollback(self) -> Self:
        return self._perform(effect_of("ROLLBACK"), self._raw.rollback)

    def checkpoint(self) -> Self:
        return self._perform(effect_of("CHECKPOINT"), self._raw.checkpoint)

    def append(self, table_name: str, df: object, *, by_name: bool = False) -> Self:
        effect = StatementEffect("other", _writes_to(table_name, "append"), statements=2)
        return self._perform(effect, lambda: self._raw.append(table_name, df, by_name=by_name))

    def appender(self, table: str, **options: Any) -> duckdb.Appender:
        writes = _writes_to(table, "append" if options.get("action", "insert") == "insert" else "rewrite")
        return Appender(self._raw.appender(table, **options), self._session, writes)  # type: ignore[return-value]

    def query_appender(self, dml: str, *arguments: Any, **options: Any) -> duckdb.Appender:
        raw, writes = self._raw.query_appender(dml, *arguments, **options), effect_of(dml).writes or (ANYTHING,)
        return Appender(raw, self._session, writes)  # type: ignore[return-value]

    def register(self, view_name: str, python_object: object) -> Self:
        session = self._session
        is_known = is_frame(python_object) and not session.tracker.is_in_transaction
        source = as_duckdb_reads(python_object) if is_known else python_object
        self._perform(_REGISTER, lambda: self._raw.register(view_name, source))
        session.frames.pop(view_name.lower(), None)
        if source is not python_object:  # A frame is known only while it lives, so it lives as long as its view.
            weakref.finalize(source, id, python_object)
        if is_known:
            with suppress(duckdb.Error, IndexError):
                # The plain connection's owner may register something else under this name, such as a stream.
                sql = session.connection.rows(_VIEW_SQL, [view_name])[0][0] if session.is_shared else None
                session.remember_frame(view_name.lower(), python_object, sql)
        return self

    def unregister(self, view_name: str) -> Self:
        self._session.frames.pop(str(view_name).lower(), None)
        return self._perform(_REGISTER._replace(statements=0), lambda: self._raw.unregister(view_name))

    def create_function(self, name: str, *arguments: Any, **options: Any) -> Self:
        self._session.overloads.were_created = True
        self._dispatcher.change_schema(lambda: self._raw.create_function(name, *arguments, **options))
        self._session.database.function_catalog.forget()
        self._session.database.forget_plans()
        return self

    def remove_function(self, name: str) -> Self:
        self._dispatcher.change_schema(lambda: self._raw.remove_function(name))
        return self

    def load_extension(self, extension: str) -> None:
        self._perform(effect_of("LOAD extension"), lambda: self._raw.load_extension(extension))

    def _perform(self, effect: StatementEffect, call: Callable[[], object]) -> Self:
        self._dispatcher.release_held()
        self._session.runner.run(effect, call)
        return self

    # Results

    @property
    def description(self) -> Any:
        held = self._dispatcher.held
        return (held.result if held else self._raw).description

    @property
    def rowcount(self) -> int:
        return -1 if self._dispatcher.held else self._raw.rowcount

    def fetchall(self) -> list[tuple[Any, ...]]:
        """Fetches all the remaining rows of the result of `execute`."""
        return self._dispatcher.fetch_all()

    def arrays(self) -> dict[str, Any] | None:
        """Fetches the remaining rows as an array for each column: CuPy's on a CUDA device, and otherwise NumPy's."""
        from massively_duck.client.arrays import of_execute  # It imports NumPy and PyArrow.

        self._open_session()
        return of_execute(self._dispatcher, self.description, self.fetch_arrow_table)

    def to_arrow_table(self, batch_size: int = native.BATCH_SIZE) -> pa.Table:
        warnings.warn(native.ARROW_TABLE_WARNING, UserWarning, stacklevel=2)
        return self.fetch_arrow_table(batch_size)

    def to_arrow_reader(self, batch_size: int = native.BATCH_SIZE) -> pa.RecordBatchReader:
        warnings.warn(native.ARROW_READER_WARNING, UserWarning, stacklevel=2)
        return self.fetch_record_batch(batch_size)

    def fetch_arrow_table(self, rows_per_batch: int = native.BATCH_SIZE) -> pa.Table:
        """As in earlier versions of DuckDB, which Ibis expects."""
        dispatcher = self._dispatcher
        held = dispatcher.held
        if held is not None and not held.is_fetched and rows_per_batch == native.BATCH_SIZE:
            return held.fetch_arrow()
        table = self._as_arrow(rows_per_batch, reader=False)
        if dispatcher.executed is not None and rows_per_batch == native.BATCH_SIZE:
            dispatcher.executed.may_hold_result = True
        return table

    def fetch_record_batch(self, rows_per_batch: int = native.BATCH_SIZE) -> pa.RecordBatchReader:
        """As in earlier versions of DuckDB, which Ibis expects."""
        return self._as_arrow(rows_per_batch, reader=True)

    def _as_arrow(self, batch_size: int, reader: bool) -> Any:
        self._dispatcher.release_held()
        rows = self._session.tracker.read_back(native.result_as_arrow, self._raw, batch_size, reader)
        self._session.runner.finish_writes()
        return rows

    # Lifetime

    def cursor(self) -> Connection:
        """Another connection to the same database, which shares the resident columns."""
        return Connection(self._session.cursor())

    duplicate = cursor

    def interrupt(self) -> None:
        """Stops the running query, or the load that it waits for."""
        self._session.interrupted.set()
        self._raw.interrupt()

    def close(self) -> None:
        """Closes the connection and its cursors. The database's last one frees all device memory and threads."""
        self._session.close()
        self._dispatcher.held = self._dispatcher.executed = None

    # Acceleration

    def configure(self, *, route: str | None = None, strict: bool | None = None) -> Self:
        """Changes these options from the next statement on, for this connection and its cursors."""
        new_route = None if route is None else parse_route(route)
        new_strict = None if strict is None else parse_strict(strict)
        for session in self._session.family():
            session.route = new_route or session.route
            session.strict = session.strict if new_strict is None else new_strict
        return self

    def pin(self, table: object, columns: Sequence[str] | None = None, *, frozen: bool = False) -> Self:
        """Loads a table, view, file, relation or data frame now, and exempts it from eviction.

        `frozen` promises that a frame will not change in place, so that queries on it need not check.
        """
        inspection().pin(self._open_session(), table, columns, frozen)
        return self

    def unpin(self, table: object = None) -> Self:
        """Frees one table's columns, or all."""
        inspection().unpin(self._open_session(), table)
        return self

    def resident(self) -> duckdb.DuckDBPyRelation:
        """One row for each resident column: table, column, encoding, bytes, location, pinned, hits, worker."""
        return self._listing(inspection().resident(self._open_session()))

    def decisions(self) -> duckdb.DuckDBPyRelation:
        """One row for each recent decision."""
        return self._listing(self._router.history())

    def explain(self, sql: duckdb.Statement | duckdb.DuckDBPyRelation | str, parameters: object = None) -> Decision:
        """The decision that the query would get. Runs and loads nothing."""
        return inspection().explain(self._open_session(), sql, parameters)  # type: ignore[no-any-return]

    @property
    def last_decision(self) -> Decision | None:
        """The decision on the last query that ran on this connection or one of its cursors."""
        last = self._session.decision_cells[0][0]
        if not isinstance(last, Unplanned):
            return last  # type: ignore[no-any-return]
        decision = self._session.database.gate.decline(last.sql, last.refusal)
        decision.elapsed_ms = last.elapsed_ms
        return decision

    def _listing(self, table: pa.Table) -> duckdb.DuckDBPyRelation:
        """On a cursor if this connection holds an unfinished result, beside which no relation can be read."""
        owner = self if self._open_session().connection.is_idle() else self.cursor()
        return native_relation.listing(owner._dispatcher, table)  # type: ignore[no-any-return]

    def _open_session(self) -> Session:
        native.changes_made(self._raw)  # Raises DuckDB's own error if the connection is closed.
        return self._session

    if TYPE_CHECKING:

        def fetchone(self) -> tuple[Any, ...] | None: ...


def _writes_to(name: object, kind: Any) -> tuple[Write, ...]:
    """A dotted name may be a table's own name or a qualified one."""
    if not isinstance(name, str):
        return (ANYTHING,)  # DuckDB will say what is wrong with it.
    return tuple({Write(kind, folded(name)), Write(kind, folded(native.name_parts(name)[-1]))})


def _fetcher(name: str) -> Callable[..., Any]:
    method = getattr(duckdb.DuckDBPyConnection, name)

    def fetch(self: Connection, *arguments: Any, **options: Any) -> Any:
        if self._dispatcher.held is not None:
            self._dispatcher.release_held()
        try:
            return method(self._raw, *arguments, **options)
        finally:
            self._session.runner.finish_writes()

    fetch.__name__, fetch.__doc__ = name, method.__doc__
    return fetch


def _constructor(name: str, make: Callable[..., Any]) -> Callable[..., Any]:
    def construct(self: Connection, *arguments: Any, **options: Any) -> Any:
        return native_relation.adopt(
            make(native_relation.Seam(self._dispatcher), *arguments, **options), self._dispatcher
        )

    construct.__name__, construct.__doc__ = name, make.__doc__
    return construct


FETCHERS = (
    *("fetchone", "fetchmany", "fetchnumpy", "df", "fetchdf", "fetch_df", "fetch_df_chunk"),
    *("tf", "torch", "complete", "abort"),
)
for _name in FETCHERS:
    setattr(Connection, _name, _fetcher(_name))
for _name, _make in native.CONSTRUCTORS.items():
    if _name not in vars(Connection):
        setattr(Connection, _name, _constructor(_name, _make))

# Polars reads exact types, through Arrow, only from a connection whose class says that it comes from this module.
Connection.__module__ = "duckdb"
