"""DuckDB's `experimental` package, in which a Spark session's connection is accelerated.

Each of its modules has a copy here that holds the same objects, but for the two classes that open the connection.
DuckDB's own modules stay as they are.
"""

from __future__ import annotations

import importlib
import pkgutil
import sys
from types import ModuleType

import duckdb.experimental
from duckdb.experimental.spark import SparkContext, SparkSession

from massively_duck.client.interface import INTERFACE
from massively_duck.client.submodules import under_our_names

__all__ = ["spark"]


class _Context(SparkContext):
    def __init__(self, master: str) -> None:
        self._connection = INTERFACE["connect"]()
        self._connection.execute("SET default_null_order = 'nulls_first_on_asc_last_on_desc'")  # Spark's order.


class _Session(SparkSession):
    class Builder(SparkSession.Builder):
        def getOrCreate(self) -> _Session:
            return _Session(_Context("local"))

    builder = Builder()

    def newSession(self) -> _Session:
        return _Session(self._context)


def _copy_modules() -> ModuleType:
    spark = duckdb.experimental.spark
    for found in pkgutil.walk_packages(spark.__path__, f"{spark.__name__}."):
        if "._" not in found.name:
            importlib.import_module(found.name)
    theirs = under_our_names(spark)
    ours = {name: ModuleType(name, module.__doc__) for name, module in theirs.items()}
    replacements: dict[int, object] = {id(theirs[name]): module for name, module in ours.items()}
    replacements |= {id(SparkContext): _Context, id(SparkSession): _Session}
    for name, module in ours.items():
        for member, value in vars(theirs[name]).items():
            if member == "__all__" or not member.startswith("__"):
                setattr(module, member, replacements.get(id(value), value))
        if hasattr(theirs[name], "__path__"):
            module.__path__ = []
    sys.modules.update(ours)
    return ours[f"{__name__}.spark"]


spark = _copy_modules()
