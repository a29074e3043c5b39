"""`sql()` over variables that hold frozen frames, which spares DuckDB's bind as `relations` does for tables."""

from __future__ import annotations

import re
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import duckdb

from massively_duck import native
from massively_duck.client import native_relation, on_demand
from massively_duck.client.relations import relation
from massively_duck.session.callers import callers_variable
from massively_duck.session.dispatch import Dispatcher
from massively_duck.session.query import UserQuery
from massively_duck.session.recent import Recent
from massively_duck.session.text.classify import effect_of

MOST_TEMPLATES = 512

_NUMBERED = re.compile(r"_\d+$")


@dataclass(slots=True)
class _Captures:
    """The variables that DuckDB captured for one template, and the result's schema then."""

    variables: list[str]
    schema: Any
    # The last relation's handles, the text around its query that defines the variables by them, and what it ran.
    last: tuple[object, str, str, UserQuery] | None = None

    def whole_query(self, made: Any, query: UserQuery, handles: object) -> UserQuery:
        """What the relation `made` of `query` runs. DuckDB takes a tenth of a warm query's time to write that."""
        if self.last is not None and self.last[0] == handles:
            _, before, after, whole = self.last
            sql = before + query.sql + after
            if sql != whole.sql or query.parameters or whole.parameters:
                whole = UserQuery(sql, query.parameters, None, whole.handles)
        else:
            whole = native_relation.query_of(made)
            if whole.sql.count(query.sql) != 1:
                return whole
            before, after = whole.sql.split(query.sql)
        self.last = handles, before, after, whole
        return whole


class FrozenRelations:
    """One for each connection."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._captures: Recent[Hashable, _Captures] = Recent(MOST_TEMPLATES)

    def relation(self, sql: Any, alias: str, parameters: Any) -> Any:
        dispatcher, session = self._dispatcher, self._dispatcher.session
        is_query = isinstance(sql, str) and effect_of(sql).kind == "query"
        is_usable = is_query and isinstance(parameters, list | tuple | dict | None)
        if not (is_usable and session.tracker.seems_current) or session.database.forked:
            return relation(dispatcher, sql, alias, parameters)
        query = UserQuery(native.strip_semicolons(sql), native.copied(parameters) if parameters else None)
        freshness = session.database.freshness
        key = query.template(), alias, freshness.catalog_version, freshness.settings_version
        if (known := self._captures.get(key)) and (made := self._known_relation(query, alias, known)) is not None:
            return made
        made = relation(dispatcher, sql, alias, parameters)
        if captures := native_relation.captures_of(made, query.sql):
            self._captures.keep(key, _Captures(*captures))
        return made

    def _known_relation(self, query: UserQuery, alias: str, known: _Captures) -> Any:
        """None unless each variable holds a frozen frame, and the plan cache has the query over those."""
        session, frames = self._dispatcher.session, {name: callers_variable(name) for name in known.variables}
        if not all(map(session.connection.frozen.find, frames.values())):
            return None
        try:
            made = native_relation.known_relation(self._dispatcher, query, alias, known.schema)
            whole = known.whole_query(made, query, native_relation.capture(made, frames))
        except duckdb.Error:
            return None  # The usual path meets the same failure, and reports it.
        planned = on_demand.planning().known_schema(session, whole)
        if planned is None:
            return None
        # What runs is a subquery of the text, which numbers a repeated name where the relation's `columns` do not.
        may_repeat = any(_NUMBERED.search(name) for name in planned.names if name not in known.schema[0])
        return None if may_repeat else native_relation.with_query(made, whole, planned)
