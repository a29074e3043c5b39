"""`connect`, `load` and the default connection."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Hashable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import duckdb

from massively_duck import original
from massively_duck.client import summary
from massively_duck.client.connection import Connection
from massively_duck.client.on_demand import create_udfs, install_functions
from massively_duck.session.database import Database
from massively_duck.session.options import Options
from massively_duck.session.session import Session
from massively_duck.sources.freshness.tracker import Tracker

_PRIVATE = (":memory:", "")
_MAIN_FILE = "SELECT path FROM system.main.duckdb_databases() WHERE database_name = system.main.current_database()"

_lock = threading.RLock()
_shared: weakref.WeakValueDictionary[Hashable, Database] = weakref.WeakValueDictionary()
_loaded: weakref.WeakValueDictionary[int, Connection] = weakref.WeakValueDictionary()
_default: list[Connection] = []
_defaults: dict[str, object] = {}  # The options given to `install`.


def connect(
    database: str | Path = ":memory:",
    read_only: bool = False,
    config: dict[str, Any] | None = None,
    *,
    device: str | None = None,
    route: str | None = None,
    strict: bool | None = None,
    memory_limit: int | str | None = None,
    decision_log: str | os.PathLike[str] | None = None,
    column_cache: bool | str | os.PathLike[str] | None = None,
    cluster: object = None,
) -> Connection:
    """Opens a database as `duckdb.connect` does. MASSIVELY_DUCK_<OPTION> gives each further option's default.

    device: where kernels run: "auto", "cuda", "cuda:N", "webgpu", "webgpu:N", "cpu", "emulator" or "none".
    route: "auto" asks the cost model; "zonemap", "kernel" or "duckdb" is taken wherever it can serve.
    strict: with a named route, an aggregate query that it cannot serve raises `NotAccelerated`.
    memory_limit: a cap on device memory, in bytes or as text such as "8GB".
    decision_log: a file to which each decision is appended as a line of JSON.
    column_cache: True or a folder, to keep encoded columns of files on disk for later processes.
    cluster: a `distributed.Client` or a scheduler's address. `device` and `memory_limit` then apply to each worker.
    """
    given: dict[str, object] = {
        "device": device,
        "memory_limit": memory_limit,
        "decision_log": decision_log,
        "column_cache": column_cache,
        "cluster": cluster,
    }
    options = _resolve(route=route, strict=strict, **given)
    raw = original.connect(database, read_only, config or {})
    if raw is _plain_default(database):
        return (chosen_default() or _wrap(raw, options, background=True)).configure(route=route, strict=strict)
    try:
        with _lock:
            shared = _database_of(
                raw, str(database), options, lambda: original.connect(database, read_only, config or {})
            )
            with shared.lock:
                return _connection(shared, raw, options)
    except BaseException:
        raw.close()
        raise


def _resolve(**given: object) -> Options:
    return Options.resolve(**_defaults | {name: value for name, value in given.items() if value is not None})


def _connection(database: Database, raw: duckdb.DuckDBPyConnection, options: Options) -> Connection:
    session = Session(database, Tracker.of(database.freshness, raw), options.route, options.strict)
    session.decision_cells += tuple(summary.watchers)  # type: ignore[arg-type]
    return Connection(session)


def _open(keeper: duckdb.DuckDBPyConnection, options: Options, **nature: bool) -> Database:
    database = Database(keeper, options, **nature)
    database.before_transaction = create_udfs
    return database


def _plain_default(database: object) -> duckdb.DuckDBPyConnection | None:
    return original.default_connection() if str(database).lower() == ":default:" else None


def _database_of(raw: duckdb.DuckDBPyConnection, name: str, options: Options, reopen: Any) -> Database:
    """Connections to the same file or named database, with the same device and limits, share all that is resident."""
    if name in _PRIVATE:
        return _open(raw.cursor(), options, is_private=True, is_shared=False)
    identity = name
    if not name.startswith(":memory:"):
        with closing(raw.cursor()) as cursor:
            identity = cursor.execute(_MAIN_FILE).fetchall()[0][0]
        if identity is None or not os.path.isfile(identity):
            return _open(raw.cursor(), options, is_private=False, is_shared=False)
    key = os.getpid(), identity, *options.of_database
    shared = _shared.get(key)
    if shared is None or shared.closed:
        shared = _shared[key] = _open(reopen(), options, is_private=False, is_shared=False)
    return shared


def load(
    connection: duckdb.DuckDBPyConnection | Connection,
    *,
    device: str | None = None,
    route: str | None = None,
    strict: bool | None = None,
    memory_limit: int | str | None = None,
    decision_log: str | os.PathLike[str] | None = None,
    column_cache: bool | str | os.PathLike[str] | None = None,
    cluster: object = None,
) -> Connection:
    """Installs the SQL functions on a DuckDB connection and returns the accelerated connection around it.

    The options are those of `connect`. A second call returns the same connection, and may change `route` and `strict`.
    """
    if not isinstance(connection, duckdb.DuckDBPyConnection):
        raise TypeError(f"load() takes a DuckDB connection, not {type(connection).__name__}")
    given: dict[str, object] = {
        "device": device,
        "memory_limit": memory_limit,
        "decision_log": decision_log,
        "column_cache": column_cache,
        "cluster": cluster,
    }
    options = _resolve(route=route, strict=strict, **given)
    accelerated: Any = connection if type(connection) is Connection else _wrap(connection, options, background=False)  # type: ignore[comparison-overlap]
    session = accelerated._session
    for name, value in given.items():
        if value is not None and getattr(options, name) != getattr(session.database.options, name):
            raise ValueError(f"This connection is already loaded with another {name}; open a new one to change it.")
    if not session.has_functions or session.connection.is_idle():  # A rollback may have taken the macros away.
        install_functions(session, keep_alive=accelerated)
    return accelerated.configure(route=route, strict=strict)  # type: ignore[no-any-return]


def _wrap(raw: duckdb.DuckDBPyConnection, options: Options, background: bool) -> Connection:
    with _lock:
        connection = _loaded.get(id(raw))
        if connection is None or connection._session.closed:
            database = _open(raw.cursor(), options, is_private=False, is_shared=True, background=background)
            if not background:  # Its owner may begin a transaction without our knowing.
                create_udfs(database)
            connection = _loaded[id(raw)] = _connection(database, raw, options)
        return connection


def default_connection() -> Connection:
    """The connection of the module-level functions: DuckDB's own default connection, unless another was set."""
    if (chosen := chosen_default()) is not None:
        return chosen
    current, raw = _default[0] if _default else None, original.default_connection()
    if current is None or current._raw is not raw:
        current = _wrap(raw, _resolve(), background=True)
        _default[:] = [current]
    return current


def chosen_default() -> Connection | None:
    """The connection from `connect` that was made the default, which DuckDB's own module is not told of."""
    current = _default[0] if _default else None
    return None if current is None or current._session.closed or current._session.is_shared else current


def set_default_connection(connection: duckdb.DuckDBPyConnection | Connection) -> None:
    """Makes the module-level functions use this connection."""
    given: Any = connection
    if type(given) is not Connection:
        original.set_default_connection(given)
        _default.clear()
        return
    if given._session.is_shared:
        original.set_default_connection(given._raw)
    _default[:] = [given]


def set_defaults(options: Mapping[str, object]) -> None:
    """Gives the options that `connect` and `load` are not given, and applies them to DuckDB's default connection."""
    with _lock:
        before = dict(_defaults)
        _defaults.clear()
        _defaults.update(options)
        if _default and _default[0]._session.is_shared and not _default[0]._session.closed:
            _default[0]._dispatcher.release_held()  # DuckDB's own functions may fetch that result.
            if _defaults != before:
                # It is wrapped anew when next used. Relations keep the old wrapper, to which the new one is an owner.
                _loaded.pop(id(_default.pop()._raw), None)


def _after_fork() -> None:
    """A thread of the parent may have held the lock."""
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
