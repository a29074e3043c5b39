"""`sql()` over variables that hold frozen frames, which spares DuckDB's bind as `relations` does for tables."""

from __future__ import annotations

import re
from collections.abc import Hashable
from typing import Any

import duckdb

from massively_duck import native
from massively_duck.client import native_relation, on_demand
from massively_duck.client.relations import relation
from massively_duck.session.callers import callers_variable
from massively_duck.session.dispatch import Dispatcher
from massively_duck.session.query import UserQuery
from massively_duck.session.recent import Recent

MOST_TEMPLATES = 512

_NUMBERED = re.compile(r"_\d+$")


class FrozenRelations:
    """Remembers which variables DuckDB captured for each template, and the result's schema then."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._captures: Recent[Hashable, tuple[list[str], Any]] = Recent(MOST_TEMPLATES)

    def relation(self, sql: Any, alias: str, parameters: Any) -> Any:
        dispatcher, session = self._dispatcher, self._dispatcher.session
        is_usable = isinstance(sql, str) and isinstance(parameters, list | tuple | dict | None)
        if not (is_usable and session.tracker.seems_current) or session.database.forked:
            return relation(dispatcher, sql, alias, parameters)
        query = UserQuery(native.strip_semicolons(sql), native.copied(parameters) if parameters else None)
        freshness = session.database.freshness
        key = query.template(), freshness.catalog_version, freshness.settings_version
        if (known := self._captures.get(key)) and (made := self._known_relation(query, alias, *known)) is not None:
            return made
        made = relation(dispatcher, sql, alias, parameters)
        if captures := native_relation.captures_of(made, query.sql):
            self._captures.keep(key, captures)
        return made

    def _known_relation(self, query: UserQuery, alias: str, variables: list[str], schema: Any) -> Any:
        """None unless each variable holds a frozen frame, and the plan cache has the query over those."""
        session, frames = self._dispatcher.session, {name: callers_variable(name) for name in variables}
        if not all(map(session.connection.frozen.find, frames.values())):
            return None
        try:
            made = native_relation.known_relation(self._dispatcher, query, alias, schema)
            whole = native_relation.capture(made, frames)
        except duckdb.Error:
            return None  # The usual path meets the same failure, and reports it.
        planned = on_demand.planning().known_schema(session, whole)
        if planned is None:
            return None
        # What runs is a subquery of the text, which numbers a repeated name where the relation's `columns` do not.
        may_repeat = any(_NUMBERED.search(name) for name in planned.names if name not in schema[0])
        return None if may_repeat else native_relation.with_schema(made, planned)
