"""Lets `FROM df` find the caller's variable, although our own frames lie between the caller and DuckDB."""

from __future__ import annotations

import sys

import duckdb

from massively_duck.sources.variables import callers_frame

_PACKAGE = __name__.partition(".")[0]
_IS_FUNCTION = 0x1  # `inspect.CO_OPTIMIZED`, without that import.


def callers_variable(name: str, *, is_guess: bool = False) -> object:
    """What DuckDB's replacement scan would find under this name.

    Reading a function's locals copies them, and the copy keeps alive what the function deletes. So with `is_guess` they
    are read only if its code has such a variable.
    """
    frame = callers_frame()
    if frame is None:
        return None
    code = frame.f_code
    if is_guess and code.co_flags & _IS_FUNCTION and name not in code.co_varnames + code.co_cellvars + code.co_freevars:
        return frame.f_globals.get(name)
    return frame.f_locals[name] if name in frame.f_locals else frame.f_globals.get(name)


def see_through_this_package() -> None:
    """Lets DuckDB find the caller's variable for `FROM df`, through any module of ours that has been imported.

    It looks in the nearest frame whose module is not named as one of its own. Packages keep their names, by which
    Python imports their modules.
    """
    for name, module in list(sys.modules.items()):
        is_ours = name.startswith(f"{_PACKAGE}.") and module.__name__ == name and not hasattr(module, "__path__")
        # Another thread may be importing it, and `dataclass` looks a class's module up by its name.
        if is_ours and not getattr(module.__spec__, "_initializing", False):
            module.__name__ = f"{duckdb.__name__}.{name}"
