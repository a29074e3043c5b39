"""The package's interface over plain DuckDB, for a version whose private parts are not as we know them."""

from __future__ import annotations

import os
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import duckdb
import pyarrow as pa

from massively_duck import original
from massively_duck.routing.decision import DUCKDB, Decision
from massively_duck.routing.history import RECORD
from massively_duck.session.options import Options
from massively_duck.session.results.arrays import host_arrays

DETAIL = (
    f"DuckDB {duckdb.__version__} differs from the version that this library was made for, so nothing is accelerated; "
    "upgrade massively-duck, or install duckdb==2.0.1."
)

_NONE_RESIDENT = """
SELECT '' AS "table", '' AS "column", '' AS encoding, 0::BIGINT AS bytes, '' AS location, false AS pinned,
    0::BIGINT AS hits, '' AS worker LIMIT 0
"""

_wrapped: weakref.WeakValueDictionary[int, Connection] = weakref.WeakValueDictionary()


class Connection:
    """A DuckDB connection with this library's further members, which accelerate nothing."""

    last_decision: Decision | None = None

    def __init__(self, raw: duckdb.DuckDBPyConnection) -> None:
        self._raw = raw

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """DuckDB's class cannot be subclassed, and libraries test for it with `isinstance`."""
        return duckdb.DuckDBPyConnection

    def __getattr__(self, name: str) -> Any:
        if name == "_raw":
            raise AttributeError(name)
        member = getattr(self._raw, name)
        return _adapted(member) if callable(member) else member

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def fetch_arrow_table(self, *batch_size: int) -> pa.Table:
        return self._raw.to_arrow_table(*batch_size)

    def fetch_record_batch(self, *batch_size: int) -> pa.RecordBatchReader:
        return self._raw.to_arrow_reader(*batch_size)

    def arrays(self) -> dict[str, Any] | None:
        with warnings.catch_warnings(action="ignore"):  # DuckDB advises a relation's Arrow over a connection's.
            description, table = self._raw.description, self._raw.to_arrow_table()
        return None if table is None else host_arrays(table, description or ())

    def configure(self, *, route: str | None = None, strict: bool | None = None) -> Self:
        Options.resolve(route=route, strict=strict)
        return self

    def pin(self, table: object, columns: Sequence[str] | None = None, *, frozen: bool = False) -> Self:
        return self

    def unpin(self, table: object = None) -> Self:
        return self

    def resident(self) -> duckdb.DuckDBPyRelation:
        return self._raw.sql(_NONE_RESIDENT)

    def decisions(self) -> duckdb.DuckDBPyRelation:
        return self._raw.from_arrow(RECORD.empty_table())

    def explain(self, sql: str, parameters: object = None) -> Decision:
        return Decision(sql, DUCKDB, "unsupported_duckdb", DETAIL)


# Polars reads exact types, through Arrow, only from a connection whose class says that it comes from this module.
Connection.__module__ = "duckdb"


def _wrap(value: Any) -> Any:
    return _wrapped.setdefault(id(value), Connection(value)) if type(value) is duckdb.DuckDBPyConnection else value


def _unwrap(value: Any) -> Any:
    return value._raw if type(value) is Connection else value


def _adapted(function: Callable[..., Any]) -> Callable[..., Any]:
    """DuckDB's function, taking and returning our connections in place of its own."""

    def call(*arguments: Any, **options: Any) -> Any:
        return _wrap(function(*map(_unwrap, arguments), **{name: _unwrap(value) for name, value in options.items()}))

    call.__doc__ = function.__doc__
    return call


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
) -> Any:
    """Opens a database as `duckdb.connect` does. The further options are checked, and have no effect."""
    places = {"decision_log": decision_log, "column_cache": column_cache, "cluster": cluster}
    Options.resolve(device=device, route=route, strict=strict, memory_limit=memory_limit, **places)
    return _wrap(original.connect(database, read_only, config or {}))


def load(
    connection: object,
    *,
    device: str | None = None,
    route: str | None = None,
    strict: bool | None = None,
    memory_limit: int | str | None = None,
    decision_log: str | os.PathLike[str] | None = None,
    column_cache: bool | str | os.PathLike[str] | None = None,
    cluster: object = None,
) -> Any:
    """Gives a DuckDB connection this library's further members. It installs no SQL functions."""
    if not isinstance(connection, duckdb.DuckDBPyConnection):
        raise TypeError(f"load() takes a DuckDB connection, not {type(connection).__name__}")
    places = {"decision_log": decision_log, "column_cache": column_cache, "cluster": cluster}
    Options.resolve(device=device, route=route, strict=strict, memory_limit=memory_limit, **places)
    return _wrap(connection)


def set_defaults(options: Mapping[str, object]) -> None:
    """Options have no effect here."""


INTERFACE: dict[str, Any] = {
    **{name: _adapted(function) for name, function in original.FUNCTIONS.items()},
    "Connection": Connection,
    "connect": connect,
    "load": load,
}
