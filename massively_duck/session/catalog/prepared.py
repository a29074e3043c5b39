"""One connection's prepared statements, by which an `EXECUTE` is taken for the statement that it runs.

DuckDB keeps a prepared statement's syntax tree, and binds it again for each `EXECUTE` that reads a table. So the two
are the same query for as long as the statement's text would still be prepared as it was, which `confirm` asks.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import duckdb

from massively_duck.plan.decline import NotAccelerated, cause_of
from massively_duck.plan.names import quote_name
from massively_duck.session.query import UserQuery
from massively_duck.session.text.arguments import arguments_of
from massively_duck.session.text.classify import effect_of
from massively_duck.session.text.prepared import Execute, execute_of, identifier
from massively_duck.sources.freshness.effect import Preparation, StatementEffect
from massively_duck.sources.freshness.tracker import Tracker

_COPY = "massively_duck_copy"
# A query has result types only if DuckDB has kept its plan, and does not bind it again. A write always has them.
_LISTED = "SELECT name, statement, result_types IS NOT NULL FROM system.main.duckdb_prepared_statements()"


@dataclass(slots=True)
class _Prepared:
    sql: str
    effect: StatementEffect
    checked_under: Hashable = None  # The version of the settings.
    obstacle: str | None = None  # What that check found.
    valid_arguments: str | None = None  # The last expressions that DuckDB has accepted since.


class PreparedStatements:
    """Those that were prepared through this library. Any other `EXECUTE` is left to DuckDB, and may write anything."""

    def __init__(self, tracker: Tracker) -> None:
        self._tracker, self._connection = tracker, tracker.connection
        self._known: dict[str, _Prepared] = {}

    def follow(self, preparations: Iterable[Preparation]) -> None:
        """Takes what a statement or script has done."""
        for name, sql in preparations:
            if name is None:
                self._known.clear()
            elif sql is None:
                self._known.pop(name, None)
            else:
                self._known[name] = _Prepared(sql, effect_of(sql))

    def forget(self, preparations: Iterable[Preparation]) -> None:
        """Takes what a script may or may not have done."""
        self.follow(Preparation(name, None) for name, _ in preparations)

    def runs_a_query(self, sql: str, before: Iterable[Preparation]) -> bool:
        """Whether it is the `EXECUTE` of a query, once the statements before it have run."""
        if (execute := execute_of(sql)) is None:
            return False
        known = self._known.get(execute.name)
        text = dict(before).get(execute.name, known.sql if known else None)
        return text is not None and effect_of(text).kind == "query"

    def resolve(self, query: UserQuery, effect: StatementEffect) -> tuple[UserQuery, StatementEffect]:
        """The statement that an `EXECUTE` runs and its effect, or the `EXECUTE` itself if that is not known."""
        execute, has_values = execute_of(query.sql), not _is_empty(query.parameters)
        known = self._known.get(execute.name) if execute else None
        if execute is None or known is None or has_values or known.effect.kind == "script":
            return query, effect
        if effect.calls_functions or known.effect.calls_functions:
            return query, effect
        if self._tracker.is_shared and not (known.effect.kind == "query" and self._only_reads(execute)):
            return query, effect
        return UserQuery(known.sql, execute=execute), known.effect

    def confirm(self, execute: Execute, query: str) -> None:
        """Raises `NotAccelerated` unless DuckDB would run the statement's text with these arguments written in.

        `query` is that text, or the query inside it.
        """
        known, version = self._known[execute.name], self._tracker.freshness.settings_version
        if known.checked_under != version or not self._tracker.sees_committed_catalog:
            known.obstacle = self._obstacle(execute.name, known.sql, query)
            known.checked_under, known.valid_arguments = version, None
        if known.obstacle is not None:
            raise NotAccelerated("prepared", known.obstacle)
        if execute.arguments != known.valid_arguments and not arguments_of(execute.arguments).are_literals:
            try:
                self._connection.bind(execute.sql)
            except duckdb.Error as error:
                raise NotAccelerated("no_plan", f"DuckDB rejects the statement: {cause_of(error)}.") from None
            known.valid_arguments = execute.arguments

    def result_schema(self, sql: str, execute: Execute) -> tuple[list[str], list[Any]]:
        """The names and types of a query with these arguments. It need not have been prepared on this connection."""
        with self._copy_of(sql):
            return self._connection.bind(f"EXECUTE {_COPY}({execute.arguments})")

    def _only_reads(self, execute: Execute) -> bool:
        """The owner of a shared connection may have prepared something else under the name."""
        try:
            arguments_of(execute.arguments)  # A bind computes them, so they must leave nothing behind.
            return not self._connection.would_write(execute.sql)
        except duckdb.Error:
            return False

    def _obstacle(self, name: str, sql: str, query: str) -> str | None:
        try:
            listed = self._listed_beside(sql)
            _, is_kept = (listed if query == sql else self._listed_beside(query))[_COPY]
        except NotAccelerated as refusal:
            return refusal.detail
        if listed.get(name) != listed[_COPY]:
            return "The statement was prepared with other settings, sources or text than it would have now."
        return "DuckDB runs the plan that it made at PREPARE, which the text may no longer have." if is_kept else None

    def _listed_beside(self, sql: str) -> dict[str, list[Any]]:
        with self._copy_of(sql):
            return {identifier(quote_name(name)): rest for name, *rest in self._connection.rows(_LISTED)}

    @contextmanager
    def _copy_of(self, sql: str) -> Iterator[None]:
        """Prepares the text under a name of ours. That finds no variable, whose frame DuckDB may have kept."""
        statement = f"PREPARE {_COPY} AS {sql}"
        try:
            if self._tracker.is_in_transaction:
                self._connection.check(statement)  # A failure to run it would abort the transaction.
            self._connection.rows(statement)
        except (duckdb.BinderException, duckdb.CatalogException):
            raise NotAccelerated(
                "prepared", "The prepared statement reads a Python variable; register() the frame instead."
            ) from None
        try:
            yield
        finally:
            self._connection.rows(f"DEALLOCATE {_COPY}")


def _is_empty(parameters: object) -> bool:
    return parameters is None or (isinstance(parameters, list | tuple | dict) and not parameters)
