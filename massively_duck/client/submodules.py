"""Lets DuckDB's submodules be imported under this package's name, as in `from massively_duck.sqltypes import DATE`."""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

import duckdb

_PACKAGE = "massively_duck"


class DuckDBSubmodules:
    """A finder and loader. It stands last in `sys.meta_path`, so it is asked only for names that we do not have."""

    @classmethod
    def find_spec(cls, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        package, _, child = name.rpartition(".")
        if package != _PACKAGE or child.startswith("_") or not PathFinder.find_spec(child, duckdb.__path__):
            return None
        return ModuleSpec(name, cls)  # type: ignore[arg-type]

    @staticmethod
    def create_module(spec: ModuleSpec) -> None:
        return None

    @staticmethod
    def exec_module(module: ModuleType) -> None:
        """A package's modules go with it, or Python would run their files again under the new names."""
        theirs = importlib.import_module("duckdb" + module.__name__.removeprefix(_PACKAGE))
        sys.modules.update(under_our_names(theirs))


def under_our_names(package: ModuleType) -> dict[str, ModuleType]:
    """One of DuckDB's modules and those imported from within it, by the names that they have in this package."""
    return {
        _PACKAGE + name.removeprefix("duckdb"): module
        for name, module in sys.modules.copy().items()
        if f"{name}.".startswith(f"{package.__name__}.")
    }
