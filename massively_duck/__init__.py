"""A drop-in accelerator for DuckDB's aggregate queries: `import massively_duck as duckdb`, or call `install()`."""

import importlib as _importlib
import sys as _sys
from typing import TYPE_CHECKING, Any

import duckdb as _duckdb

from massively_duck.client.activation import install, uninstall
from massively_duck.client.activation import load_ipython_extension as load_ipython_extension
from massively_duck.client.activation import unload_ipython_extension as unload_ipython_extension
from massively_duck.client.clusters import local_cluster
from massively_duck.client.interface import INTERFACE as _INTERFACE
from massively_duck.client.submodules import DuckDBSubmodules as _DuckDBSubmodules
from massively_duck.plan.decline import NotAccelerated
from massively_duck.routing.decision import Decision
from massively_duck.session import callers as _callers

# Type checkers go by a name's first binding, and Python by its last.
if TYPE_CHECKING:
    from massively_duck.client.connection import Connection
    from massively_duck.client.opening import connect, default_connection, load, set_default_connection

from duckdb import *  # type: ignore[assignment]  # noqa: F403

__all__ = [
    *_duckdb.__all__,
    "Connection",
    "Decision",
    "NotAccelerated",
    "connect",
    "default_connection",
    "install",
    "load",
    "local_cluster",
    "set_default_connection",
    "uninstall",
]

globals().update(_INTERFACE)
_callers.see_through_this_package()
if _DuckDBSubmodules not in _sys.meta_path:  # `%reload_ext` runs this file again.
    _sys.meta_path.append(_DuckDBSubmodules)


def __getattr__(name: str) -> Any:
    if name == "Plugin":  # What dbt-duckdb asks of a module that `profiles.yml` names.
        return _importlib.import_module(f"{__name__}.client.dbt_plugin").Plugin
    if _DuckDBSubmodules.find_spec(f"{__name__}.{name}"):
        return _importlib.import_module(f"{__name__}.{name}")
    return getattr(_duckdb, name)
