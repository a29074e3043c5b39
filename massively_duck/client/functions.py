"""The SQL functions: Arrow UDFs, and the temporary macros in `sql/functions.sql` that give them exact types.

A UDF has one return type, so rows cross as DuckDB's own text for them, which the macro casts back without loss. Each
call runs on a cursor with the caller's settings.
"""

from __future__ import annotations

import secrets
import weakref
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from massively_duck.client import inspection
from massively_duck.plan.decline import NotAccelerated
from massively_duck.plan.names import quote_name
from massively_duck.routing.history import RECORD
from massively_duck.session.binding.syntax import references
from massively_duck.session.database import Database
from massively_duck.session.dispatch import Dispatcher
from massively_duck.session.query import UserQuery
from massively_duck.session.results.delivery import Delivery
from massively_duck.session.results.udfs import one_list
from massively_duck.session.session import Session, open_sessions
from massively_duck.session.settings import SETTINGS_LIST, as_values
from massively_duck.session.text.classify import effect_of
from massively_duck.sources.connection import ArrowRows, CountedConnection

_CALLER = "STRUCT(session BIGINT, query VARCHAR, query_id UBIGINT, settings VARCHAR[], temporary VARCHAR[])"
_ROW = "system.main.struct_pack(*COLUMNS(*))"


@cache
def _macros() -> list[str]:
    package = Path(__file__).parents[1]
    folder = package / "sql" if (package / "sql").is_dir() else package.parent / "sql"
    return [macro for macro in (folder / "functions.sql").read_text(encoding="utf-8").split(";\n") if macro.strip()]


def install_functions(session: Session, keep_alive: object = None) -> None:
    """`keep_alive` lives for as long as the plain connection that was given to `load` stays open."""
    database = session.database
    create_udfs(database)
    try:
        session.connection.bind(f"SELECT {database.function_prefix}_pin(NULL, NULL)")
    except duckdb.CatalogException:
        raise duckdb.TransactionException(
            "The SQL functions cannot be installed in a transaction that began before load(); commit it first."
        ) from None
    if keep_alive is not None and session.is_shared and not session.is_anchored:
        session.is_anchored = True
        anchor = f"massively_duck_{secrets.token_hex(4)}_anchor"
        session.connection.create_udf(anchor, lambda: keep_alive is not None, [], "BOOLEAN", side_effects=True)

    # These hide nothing that a plan depends on, so they count as no change to the catalog.
    fields = {"udf": database.function_prefix, "session": session.number, "settings": SETTINGS_LIST}
    fields["resident_type"] = _row_type(session.connection, inspection.RESIDENT)
    fields["decision_type"] = _row_type(session.connection, RECORD)
    for macro in _macros():
        for name, value in fields.items():
            macro = macro.replace(f"${{{name}}}", str(value))
        session.connection.rows(macro)
    session.has_functions = not session.tracker.is_in_transaction  # A rollback would take them away again.


def _row_type(connection: CountedConnection, schema: pa.Schema) -> str:
    handle = connection.hold(ArrowRows(schema.empty_table(), 1))
    return str(connection.bind(f"SELECT {_ROW} FROM {quote_name(handle.name)}")[1][0])


def create_udfs(owner: Database) -> None:
    """Once, and before any transaction, which would not see a UDF that is made after its snapshot."""
    host, prefix = owner.function_host, owner.function_prefix
    database = weakref.ref(owner)
    with owner.lock:
        for name, (function, returns) in () if owner.has_udfs else _UDFS.items():
            udf = _vectorised(function, database, pa.list_(pa.large_string()) if "[]" in returns else pa.string())
            parameters = [host.raw.sqltype(_CALLER), host.raw.sqltype("VARCHAR")]
            options = {"type": "arrow", "side_effects": True, "null_handling": "special"}
            host.create_udf(f"{prefix}_{name}", udf, parameters, host.raw.sqltype(returns), **options)
        owner.has_udfs = True


def _vectorised(
    function: Callable[[Session, list[str], Any], Any], reference: weakref.ref[Database], kind: pa.DataType
) -> Callable[[pa.ChunkedArray, pa.ChunkedArray], pa.Array]:
    def udf(callers: pa.ChunkedArray, arguments: pa.ChunkedArray) -> pa.Array:
        database, caller = reference(), callers[0].as_py()
        session = open_sessions.get(caller["session"])
        if session is None or session.database is not database:
            raise duckdb.ConnectionException("The accelerated connection has been closed.")
        texts = arguments.to_pylist()
        with _second_connection(session, caller) as cursor:
            answers = {text: function(cursor, caller["temporary"] or [], text) for text in dict.fromkeys(texts)}
        if not pa.types.is_list(kind):
            return pa.array([answers[text] for text in texts], kind)
        return pa.concat_arrays([one_list(answers[text]) for text in texts])

    return udf


@contextmanager
def _second_connection(session: Session, caller: dict[str, Any]) -> Iterator[Session]:
    with session.runner.inside_function(caller["query"], caller["query_id"]):
        with suppress(NotAccelerated):
            session.database.freshness.refresh(wait=False)  # For the settings that a new cursor has.
        with closing(inspection.second_connection(session, as_values(caller["settings"]))) as cursor:
            yield cursor


def _refuse_temporary(name: str, temporary: list[str]) -> None:
    if name.lower() in map(str.lower, temporary):
        raise duckdb.InvalidInputException(
            f'"{name}" is temporary, and the md_ functions see only what a second connection would. '
            "Query it directly on the accelerated connection instead."
        )


def _check_query(cursor: Session, temporary: list[str], sql: str | None) -> str:
    if sql is None or effect_of(sql).kind != "query" or effect_of(sql).calls_functions:
        raise duckdb.InvalidInputException("The md_ functions take one query that only reads and calls none of them.")
    if temporary:
        found, ctes = references(cursor, sql)
        for path in (node["qualified_name"]["path"] for node in found if node["type"] == "BASE_TABLE"):
            if path[-1].lower() not in ctes and [part.lower() for part in path[:1]] in (
                ["temp"],
                ["main"],
                [path[-1].lower()],
            ):
                _refuse_temporary(path[-1], temporary)
    return sql


def _loses_type_as_text(kind: Any) -> bool:
    if kind.id in ("list", "array", "map", "struct", "tuple"):
        return any(_loses_type_as_text(child) for _, child in kind.children if not isinstance(child, int))
    return kind.id in ("union", "variant")


def _as_text(connection: CountedConnection, handle: Any) -> pa.Array:
    query = f"SELECT {_ROW}::VARCHAR FROM (FROM {quote_name(handle.name)})"
    return connection.arrow(query).column(0).cast(pa.large_string()).combine_chunks()


def _rows(cursor: Session, temporary: list[str], sql: str | None) -> pa.Array:
    connection = cursor.connection
    query = UserQuery(_check_query(cursor, temporary, sql))
    result = Dispatcher(cursor, install_functions).submit(query, Delivery("rows"))
    for name, kind, *_ in result.description:
        if _loses_type_as_text(kind):
            result.drain()
            raise duckdb.InvalidInputException(
                f'Column "{name}" has type {kind}, which the md_ functions cannot return. '
                "Cast it, or run the query directly on the accelerated connection."
            )
    return _as_text(connection, connection.hold_result(result))


def _explain(cursor: Session, temporary: list[str], sql: str | None) -> str:
    return str(inspection.explain(cursor, _check_query(cursor, temporary, sql)))


def _pin(cursor: Session, temporary: list[str], table: str) -> str:
    _refuse_temporary(table or "", temporary)
    return f"pinned {inspection.pin(cursor, table, None)} columns of {table}"


def _unpin(cursor: Session, temporary: list[str], table: str | None) -> str:
    _refuse_temporary(table or "", temporary)
    inspection.unpin(cursor, table)
    return f"unpinned {table or 'everything'}"


def _listing(cursor: Session, temporary: list[str], name: str) -> pa.Array:
    table = inspection.resident(cursor) if name == "resident" else cursor.database.router.history()
    return _as_text(cursor.connection, cursor.connection.hold(ArrowRows(table, 131_072)))


_UDFS: dict[str, tuple[Callable[[Session, list[str], Any], Any], str]] = {
    "rows": (_rows, "VARCHAR[]"),
    "listing": (_listing, "VARCHAR[]"),
    "explain": (_explain, "VARCHAR"),
    "pin": (_pin, "VARCHAR"),
    "unpin": (_unpin, "VARCHAR"),
}
