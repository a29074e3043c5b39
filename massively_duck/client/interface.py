"""Chooses the package's functions: accelerated ones, or plain DuckDB's if its private parts have changed."""

from __future__ import annotations

from massively_duck.client import compatibility

if (_changed := compatibility.changed_part()) is None:
    from massively_duck.client.module import INTERFACE
    from massively_duck.client.opening import set_defaults
else:
    import logging

    from massively_duck.client.plain import DETAIL, INTERFACE, set_defaults

    logging.getLogger("massively_duck").warning("%s is missing or has changed. %s", _changed, DETAIL)

__all__ = ["INTERFACE", "set_defaults"]
