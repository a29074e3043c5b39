"""What a statement may change, as the caller describes it to a `Tracker`."""

from __future__ import annotations

from collections.abc import Container
from typing import Literal, NamedTuple


class Write(NamedTuple):
    """One thing that a statement may change.

    `table` is a bare name in lower case and stands for every table so called, in any schema: too many is harmless.
    """

    kind: Literal["append", "rewrite", "schema", "anything"]
    table: str = ""


SCHEMA = Write("schema")  # Whatever decides how statements bind: the catalog, settings and variables.
ANYTHING = Write("anything")  # That, and any table's rows.

StatementKind = Literal["query", "script", "begin", "commit", "rollback", "checkpoint", "other"]
TRANSACTION_CONTROL = ("begin", "commit", "rollback")


class Preparation(NamedTuple):
    """What a name stands for after `PREPARE` or `DEALLOCATE`. None is any name, and a text that is gone or unknown."""

    name: str | None
    sql: str | None


class StatementEffect(NamedTuple):
    """All that a statement may do. It may overstate anything but `statements`."""

    kind: StatementKind
    writes: tuple[Write, ...] = ()
    may_aggregate: bool = False
    calls_functions: bool = False  # Ours, such as md_sum.
    statements: int = 1  # How many DuckDB certainly counts when it succeeds.
    exposes: bool = False  # It may start an extension that opens connections of its own.
    makes_trigger: bool = False
    changes_macros: bool = False
    embeds_query: bool = False  # It may be a write around a query, such as CREATE TABLE AS.
    is_query_like: bool = False  # Though its kind is not "query", users take it for one, so it gets a decision.
    executes: bool = False  # It is an EXECUTE.
    preparations: tuple[Preparation, ...] = ()


def changes_schema(writes: Container[Write]) -> bool:
    return SCHEMA in writes or ANYTHING in writes
