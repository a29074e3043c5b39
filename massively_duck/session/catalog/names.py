"""The names in the caller's catalog: its views, to look inside them, and whatever may hide a clock."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import NamedTuple

import duckdb

from massively_duck import native
from massively_duck.session.recent import Recent
from massively_duck.sources.connection import CountedConnection
from massively_duck.sources.source import TEMPORARY

MOST_BOUND_FILES = 64

_ENTRIES = """
SELECT database_name, schema_name, view_name, sql FROM system.main.duckdb_views() WHERE NOT internal
UNION ALL SELECT database_name, schema_name, table_name, NULL FROM system.main.duckdb_tables()
"""
_DEFINITIONS = """
SELECT view_name, sql FROM system.main.duckdb_views() WHERE NOT internal
UNION ALL SELECT table_name, sql FROM system.main.duckdb_tables() WHERE system.main.contains(sql, 'GENERATED')
"""
_MACROS = """
SELECT function_name, macro_definition FROM system.main.duckdb_functions() WHERE macro_definition IS NOT NULL
AND NOT internal
"""
_TYPES = "SELECT type_name FROM system.main.duckdb_types() WHERE NOT internal"
_HOME = "SELECT system.main.current_database(), system.main.current_schema()"

# Functions that the binder may fold into a constant that differs at the next bind, though no statement ran between.
_CLOCK = re.compile(
    r"\b(?:now|today|age|ago|localtime\w*|current_(?:date|time\w*|local\w*|query\w*|transaction_id|connection_id)"
    r"|get_current_\w+|transaction_timestamp|pg_\w+_time|txid_current|random|query|query_table)\b\"?\s*\("
    r"|\b(?:current_(?:date|time\w*)|localtime\w*)\b"
)


class Entry(NamedTuple):
    catalog: str
    schema: str
    name: str
    sql: str | None  # None for a table.

    def answers_to(self, qualifiers: Sequence[str]) -> bool:
        catalog, schema = self.catalog.lower(), self.schema.lower()
        return [part.lower() for part in qualifiers] in (
            [],
            [schema],
            [catalog, schema],
            [catalog] * (schema == "main"),
        )

    def definition(self) -> tuple[str, str]:
        """A view's query, and the list of names that it gives the columns, if any."""
        assert self.sql is not None
        sql, columns_start = self.sql, None
        for offset, token in native.tokens(sql):
            if token.startswith("(") and columns_start is None:
                columns_start = offset
            elif token == "AS":
                return native.strip_semicolons(sql[offset + 2 :]), sql[columns_start or offset : offset]
        raise ValueError(f"not a view: {sql}")


class Macros:
    """The user's macros while `state` holds. They are read lazily, since DuckDB lists every function that it has."""

    def __init__(self, state: Hashable = None, *, may_exist: bool = True, follows_change: bool = False) -> None:
        self.state = state
        self.follows_change = follows_change  # They were known before, so listing them again can wait.
        self.listed: list[tuple[str, str]] | None = None if may_exist else []

    def definitions(self, connection: CountedConnection) -> list[tuple[str, str]]:
        if self.listed is None:
            self.listed = connection.rows(_MACROS)
        return self.listed


class Names:
    """Read lazily, and good for as long as `scope` is the connection's."""

    def __init__(self, connection: CountedConnection, scope: object, macros: Macros) -> None:
        self.scope = scope
        self.macros = macros
        self.repeats = 0
        self.bound_files: Recent[str, Hashable] = Recent(MOST_BOUND_FILES)  # See `Placeholders.file_scans`.
        self._connection = connection
        self._built_in: set[str] = set()

    @cached_property
    def _entries(self) -> dict[str, list[Entry]]:
        entries = defaultdict(list)
        for row in self._connection.rows(_ENTRIES):
            entries[row[2].lower()].append(Entry(*row))
        return dict(entries)

    @cached_property
    def _home(self) -> tuple[str, str]:
        return self._connection.rows(_HOME)[0]  # type: ignore[no-any-return]

    def candidates(self, path: Sequence[str]) -> list[Entry]:
        return [entry for entry in self._entries.get(path[-1].lower(), ()) if entry.answers_to(path[:-1])]

    def resolve(self, path: Sequence[str]) -> Entry | None:
        """What a name that DuckDB finds stands for, where that is beyond doubt."""
        found = self.candidates(path)
        if len(found) > 1 and len(path) == 1:
            temporary = [entry for entry in found if entry.catalog == TEMPORARY]
            found = temporary or [entry for entry in found if entry[:2] == self._home]
        return found[0] if len(found) == 1 else None

    @cached_property
    def definitions(self) -> list[tuple[str, str]]:
        return self._connection.rows(_DEFINITIONS)

    @cached_property
    def user_defined(self) -> list[str]:
        """The names of macros and types, in lower case."""
        return [
            name.lower() for name, *_ in (*self.macros.definitions(self._connection), *self._connection.rows(_TYPES))
        ]

    def is_at_home(self, entry: Entry) -> bool:
        return entry.catalog == TEMPORARY or entry[:2] == self._home

    def is_built_in(self, reader: str) -> bool:
        """Whether no macro hides this reader. The error for a call without a file tells, and lists no macros."""
        if reader not in self._built_in:
            try:
                self._connection.bind(f"FROM {reader}()")
            except duckdb.BinderException as error:
                if f"No function matches the given name and argument types '{reader}()'" in str(error):
                    self._built_in.add(reader)
        return reader in self._built_in


def texts_behind(sql: str, definitions: Sequence[tuple[str, str]]) -> list[str]:
    """The definition of each view or macro whose name occurs in the statement, or in one of those, and so on."""
    texts, unseen = [sql], list(definitions)
    for text in map(str.lower, texts):
        mentioned = [entry for entry in unseen if not entry[0].replace("_", "").isalnum() or entry[0].lower() in text]
        unseen = [entry for entry in unseen if entry not in mentioned]
        texts += [definition for _, definition in mentioned]
    return texts[1:]


def may_read_clock(sql: str, definitions: Sequence[tuple[str, str]]) -> bool:
    """Whether the statement, or any view or macro that it may use, mentions a clock."""
    return any(_CLOCK.search(text.lower()) for text in (sql, *texts_behind(sql, definitions)))
