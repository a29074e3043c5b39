"""Calls `install()` as soon as DuckDB has been imported. Python runs this file at its start, if it is on PYTHONPATH.

`massively-duck run` puts it there, so every Python that the program starts runs it too, whatever its version or
environment. One that never imports DuckDB imports nothing more.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # `typing` is slow to import.
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any


class _Finder:
    """Waits for whichever of the two is imported first, since this library imports DuckDB before it has `install`."""

    is_waiting = True

    @classmethod
    def find_spec(cls, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if cls.is_waiting and name in ("duckdb", "massively_duck"):
            for finder in sys.meta_path[sys.meta_path.index(cls) + 1 :]:
                spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None  # Before 3.12.
                if spec is not None:
                    spec.loader = spec.loader and _Loader(spec.loader)  # type: ignore[assignment]
                    return spec
        return None


class _Loader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = module.__spec__.loader = self._loader  # type: ignore[union-attr]
        is_first, _Finder.is_waiting = _Finder.is_waiting, False
        self._loader.exec_module(module)
        if is_first:
            _install()


def _install() -> None:
    from importlib.util import find_spec

    if find_spec("massively_duck") is None:
        print(f"massively-duck: not installed for {sys.executable}, so DuckDB is not accelerated.", file=sys.stderr)
        return
    import massively_duck
    from massively_duck.client import summary

    massively_duck.install()
    summary.print_at_exit()


sys.meta_path.insert(0, _Finder)

# Gives way to the `sitecustomize` that this one hides. If there is none, Python expects the ImportError.
sys.path.remove(os.path.dirname(__file__))
del sys.modules[__name__]
__import__("sitecustomize")
