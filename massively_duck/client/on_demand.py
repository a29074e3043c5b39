"""The parts that a connection imports only when they are used, since they bring NumPy and PyArrow with them."""

from __future__ import annotations

import importlib
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from massively_duck.session.callers import see_through_this_package

if TYPE_CHECKING:
    from massively_duck.session.database import Database
    from massively_duck.session.session import Session


@cache
def _module(name: str) -> Any:
    module = importlib.import_module(f"massively_duck.{name}")
    see_through_this_package()
    return module


inspection = partial(_module, "client.inspection")
planning = partial(_module, "session.planning")


def install_functions(session: Session, keep_alive: object = None) -> None:
    _module("client.functions").install_functions(session, keep_alive)


def create_udfs(database: Database) -> None:
    if not (database.has_udfs or database.closed or database.is_shut_down or database.forked):
        _module("client.functions").create_udfs(database)


def is_frame(value: object) -> bool:
    return bool(_module("sources.providers.frame").is_frame(value))
