"""`install()`: puts this library's functions in the `duckdb` module, for code that cannot change its import."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

import duckdb

from massively_duck import original
from massively_duck.client.interface import INTERFACE, set_defaults
from massively_duck.session.options import Options

_Functions = Mapping[str, Callable[..., Any]]

# What the installed functions call. One that a caller has kept is DuckDB's again after `uninstall()`.
_targets = dict(original.FUNCTIONS)
# What `install()` found in the module, which may be another library's patch. Empty while it is not installed.
_displaced: dict[str, Callable[..., Any]] = {}


class _Switch:
    """Stands for one of DuckDB's functions. Like a compiled function, it does not become a method in a class's body."""

    def __init__(self, name: str) -> None:
        self.__wrapped__ = original.FUNCTIONS[name]  # For `inspect.signature`.
        self.__module__, self.__doc__ = "duckdb", self.__wrapped__.__doc__
        self.__name__ = self.__qualname__ = name

    def __call__(self, /, *arguments: Any, **options: Any) -> Any:
        return _targets[self.__name__](*arguments, **options)

    def __reduce__(self) -> str:
        return self.__name__

    def __repr__(self) -> str:
        return f"<duckdb.{self.__name__}, by way of massively_duck>"


_INSTALLED = {name: _Switch(name) for name in original.FUNCTIONS}


def install(
    *,
    device: str | None = None,
    route: str | None = None,
    strict: bool | None = None,
    memory_limit: int | str | None = None,
    decision_log: str | os.PathLike[str] | None = None,
    column_cache: bool | str | os.PathLike[str] | None = None,
    cluster: object = None,
) -> None:
    """Accelerates `duckdb.connect` and DuckDB's module-level functions, for every library in the process.

    The options become the defaults of `connect`, in place of an earlier call's. Open connections stay as they are.
    """
    places = {"decision_log": decision_log, "column_cache": column_cache, "cluster": cluster}
    set_defaults(checked(device=device, route=route, strict=strict, memory_limit=memory_limit, **places))
    if not _displaced:
        _displaced.update({name: getattr(duckdb, name) for name in _INSTALLED})
    _targets.update({name: INTERFACE[name] for name in _INSTALLED})
    _rebind(original.FUNCTIONS, _INSTALLED)
    vars(duckdb).update(_INSTALLED)


def uninstall() -> None:
    """Undoes `install()`, however often that was called. Connections opened meanwhile stay accelerated."""
    if _displaced:
        _targets.update(original.FUNCTIONS)
        vars(duckdb).update(_displaced)
        _displaced.clear()
        _rebind(_INSTALLED, original.FUNCTIONS)
        set_defaults({})


def load_ipython_extension(shell: object) -> None:
    """`%load_ext massively_duck`. It keeps the options of an earlier `install()`."""
    if not _displaced:
        install()


def unload_ipython_extension(shell: object) -> None:
    uninstall()


def checked(**given: object) -> dict[str, object]:
    """The options that were given, with absolute paths. Raises what `connect` would, for the environment's too."""
    options = Options.resolve(**given)
    if options.device != "auto" and options.cluster is None:
        from massively_duck.devices.choose import open_device

        open_device(options.device, options.memory_limit)
    return {name: getattr(options, name) for name, value in given.items() if value is not None}


def _rebind(old: _Functions, new: _Functions) -> None:
    """Follows `from duckdb import connect` into other modules. A function under another name is left to its owner."""
    for module_name, module in sys.modules.copy().items():
        if module_name.partition(".")[0] in ("duckdb", "_duckdb", "massively_duck"):
            continue
        if issubclass(type(module), ModuleType):
            variables = object.__getattribute__(module, "__dict__")  # `vars` would make a lazy module load.
            for name in old.keys() & variables.keys():
                if variables.get(name) is old[name]:
                    variables[name] = new[name]
