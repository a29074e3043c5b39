"""A drop-in accelerator for DuckDB's aggregate queries: `import massively_duck as duckdb`."""

import sys
from typing import TYPE_CHECKING, Any

import duckdb as _duckdb

from massively_duck.client import module as _module
from massively_duck.client import native as _native
from massively_duck.client.connection import Connection
from massively_duck.plan.decline import NotAccelerated
from massively_duck.routing.decision import Decision

# Type checkers go by a name's first binding, and Python by its last.
if TYPE_CHECKING:
    from massively_duck.client.opening import connect, default_connection, load, set_default_connection

from duckdb import *  # type: ignore[assignment]  # noqa: F403

from massively_duck.client.opening import connect, default_connection, load, set_default_connection

__all__ = [
    *_duckdb.__all__,
    "Connection",
    "Decision",
    "NotAccelerated",
    "connect",
    "default_connection",
    "load",
    "set_default_connection",
]

# Importing a subpackage binds its name here, so this one must come before the function of the same name.
__import__(f"{__name__}.execute")
globals().update(_module.FUNCTIONS)
_native.see_through_the_client()

# So that `from massively_duck.sqltypes import INTEGER` works as it does with DuckDB.
for _name in ("func", "sqltypes", "value", "value.constant", "udf"):
    sys.modules[f"{__name__}.{_name}"] = __import__(f"duckdb.{_name}", fromlist=["_"])
del sys


def __getattr__(name: str) -> Any:
    return getattr(_duckdb, name)
