"""DuckDB's module-level functions as they were before `install()`, for the connections that must stay plain."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import duckdb
from duckdb import connect, default_connection, set_default_connection  # noqa: TID251

__all__ = ["FUNCTIONS", "METHODS", "OVER_A_FRAME", "connect", "default_connection", "set_default_connection"]

# These take a data frame and then do what the relation's method of the same name does.
OVER_A_FRAME = tuple("aggregate alias arrow df distinct filter limit order project query_df write_csv".split())  # noqa: SIM905
# These do what the connection's method of the same name does.
METHODS = tuple(name for name in duckdb.__all__ if name[0] != "_" and hasattr(duckdb.DuckDBPyConnection, name))

# All that open a connection or use one.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    name: getattr(duckdb, name)
    for name in ("connect", "default_connection", "set_default_connection", *METHODS, *OVER_A_FRAME)
    if hasattr(duckdb, name)
}
