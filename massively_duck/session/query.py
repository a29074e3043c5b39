"""A query as the caller sent it, and its text as the plan cache sees it."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

from massively_duck import native
from massively_duck.session.text.arguments import with_arguments
from massively_duck.session.text.prepared import Execute
from massively_duck.session.text.template import Statement, split


class KnownSchema(NamedTuple):
    """A relation's names and types, and the version of the catalog in which DuckDB found them."""

    catalog_version: Hashable
    names: list[str]
    types: list[Any]


class UserQuery:
    """Lives for one call, or for as long as the relation that runs it.

    `handles` gives steady names to the frames that a relation has captured, which DuckDB names anew each time.
    With `execute` the caller sent that statement, and `sql` is the prepared one that it runs.
    """

    __slots__ = ("_statement", "execute", "handles", "hit", "parameters", "schema", "sql")

    def __init__(
        self,
        sql: str,
        parameters: Any = None,
        schema: KnownSchema | None = None,
        handles: Mapping[str, str] | None = None,
        execute: Execute | None = None,
    ) -> None:
        self.sql = sql
        self.parameters = parameters
        self.schema = schema
        self.handles = handles
        self.execute = execute
        self.hit: tuple[Hashable, Any] | None = None  # The scope in which the cache last had its plan, and that plan.
        self._statement: Statement | None = None

    @property
    def as_sent(self) -> str:
        return self.execute.sql if self.execute else self.sql

    @property
    def has_values(self) -> bool:
        return bool(self.parameters or (self.execute and self.execute.arguments))

    def with_text(self, sql: str) -> UserQuery:
        """Another text with the same markers and frames."""
        return UserQuery(sql, self.parameters, None, self.handles, self.execute)

    def statement(self) -> Statement:
        """With the parameters' values written out. Raises a `duckdb.Error` if they do not fit the markers."""
        if self._statement is None:
            text = self._steady_text() if self.handles else self.sql
            if self.execute is not None:
                written = with_arguments(text, self.execute.arguments)
                self._statement = split(written, text) if self.execute.arguments else split(text)
            elif self.parameters:
                self._statement = split(native.with_literals(text, self.parameters), text)
            else:
                self._statement = split(text)
        return self._statement

    def template(self) -> Hashable:
        """The same for queries that differ only in their literals, or only in their parameters' values."""
        if self.parameters is not None or self.execute is not None:
            return split(self._steady_text()).template
        return (self._statement or self.statement()).template

    def _steady_text(self) -> str:
        text = self.sql
        for steady, name in self.handles.items() if self.handles else ():
            text = text.replace(f'"{name}"', f'"{steady}"')
        return text
