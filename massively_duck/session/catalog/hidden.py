"""Finds out whether a query whose text shows no aggregate may reach one, through a view, a macro or a relation.

Each name is looked up when it is first met, which runs no statement and lists no catalog. So a view or a macro is seen
from its first use, whoever made it. What it holds is left to the bind.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable

import duckdb

from massively_duck import native
from massively_duck.plan.functions import DETERMINISTIC
from massively_duck.plan.names import folded, quote_name
from massively_duck.session.callers import callers_variable
from massively_duck.session.recent import Recent
from massively_duck.session.text.classify import shows_aggregate
from massively_duck.session.text.references import Path, calls_in, sources_in
from massively_duck.sources.connection import CountedConnection
from massively_duck.sources.freshness.database import Freshness

MOST_NAMES = 4096

_OWN_PREFIX = "__duckdb_"  # Of the names that a relation gives its steps and sources.
_READ_A_NAME = ("query", "query_table")
_NO_SUCH_CALL = "(massively_duck_no_such_parameter := 1)"


class NameKinds:
    """What names stand for, by the version of the catalog. Connections that bind alike share one."""

    def __init__(self) -> None:
        self._known: Recent[tuple[Hashable, Path], str] = Recent(MOST_NAMES)

    def get(self, version: Hashable, path: Path, look_up: Callable[[Path], str]) -> str:
        kind = self._known.get((version, path))
        if kind is None:
            try:
                kind = self._known.keep((version, path), look_up(path))
            except (duckdb.Error, TypeError, ValueError):
                return "table"  # The connection is busy or closed, or the name is no text. The statement will say so.
        return kind


class HiddenAggregates:
    """One for each connection."""

    def __init__(self, connection: CountedConnection, freshness: Freshness) -> None:
        self.queries: dict[str, str] = {}  # Of the relations that DuckDB reads through a handle, by its name.
        self._connection, self._freshness = connection, freshness

    def may_be_in(self, sql: str, kinds: NameKinds) -> bool:
        """Whether it names a view or a macro, or a relation that shows an aggregate or may hide one."""
        version, macros_version = self._freshness.catalog_version, self._freshness.macros_version
        texts = [sql]
        for text in texts:
            for path in sources_in(text):
                kind = kinds.get(version, path, self._kind_of_source)
                if kind == "view":
                    return True
                if kind == "none" and (query := self._query_of(path)) is not None and query not in texts:
                    if shows_aggregate(query):
                        return True
                    texts.append(query)
            if macros_version is not None or "query" in text or "QUERY" in text:
                for path in calls_in(text):
                    if kinds.get(("calls", macros_version), path, self._kind_of_call) == "macro":
                        return True
        return False

    def is_in(self, sql: str, definitions: list[tuple[str, str]]) -> bool:
        """Whether the text of a view, macro or relation that it reaches shows one. For a query that has no plan."""
        texts, unseen = [sql], definitions
        for text in texts:
            names = {folded(path[-1]) for path in (*sources_in(text), *calls_in(text))}
            texts += [definition for name, definition in unseen if folded(name) in names]
            unseen = [entry for entry in unseen if folded(entry[0]) not in names]
            texts += [query for query in map(self._query_of, sources_in(text)) if query and query not in texts]
        return any(map(shows_aggregate, texts))

    def _query_of(self, path: Path) -> str | None:
        """The query of the relation that a handle or the caller's variable of this name holds."""
        if len(path) > 1 or path[0].startswith(_OWN_PREFIX):
            return self.queries.get(path[0])
        return native.relation_sql(callers_variable(path[0], is_guess=True), self._connection.raw)

    def _kind_of_source(self, path: Path) -> str:
        return "none" if path[0].startswith(_OWN_PREFIX) else self._connection.kind_of(path)

    def _kind_of_call(self, path: Path) -> str:
        """The error for a call that fits no signature tells a macro from a function."""
        if (name := path[-1].lower()) in _READ_A_NAME or (len(path) == 1 and name in DETERMINISTIC):
            return "macro" if name in _READ_A_NAME else "function"
        call = ".".join(map(quote_name, path)) + _NO_SUCH_CALL
        message = self._error_of(f"SELECT {call}")
        if "is a table function" in message:
            message = self._error_of(f"FROM {call}")
        return "macro" if message.startswith("Binder Error: Macro ") else "function"

    def _error_of(self, sql: str) -> str:
        try:
            self._connection.bind(sql)
        except (duckdb.BinderException, duckdb.CatalogException) as error:
            return str(error)
        return ""
