"""Checksums by DuckDB: the proof of last resort that columns hold the same values in the same order."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from massively_duck.plan.names import quote_name
from massively_duck.plan.types import SqlType
from massively_duck.sources.connection import CountedConnection

# Stands for the number of rows, which every query depends on. No column can have this name.
ROWS = ""

Checksums = dict[str, str]

# `hash` takes -0.0 for 0.0 and a month for 30 days, which queries can tell apart.
_FINER = {
    "FLOAT": "{0}, system.main.signbit({0})",
    "DOUBLE": "{0}, system.main.signbit({0})",
    "INTERVAL": "{0}::VARCHAR",
    "ENUM": "{0}, {0}::VARCHAR",
}


# The text of a TIMESTAMPTZ, which differs between connections.
_ZONED = r"'\d+-\d+-\d+( \(BC\))? [\d:.]+[+-][\d:]+'"


def _hashed(name: str, sql_type: SqlType) -> str:
    if sql_type.can_be_resident:
        return _FINER.get(sql_type.name, "{0}").format(name)
    # `hash` also takes an empty list for NULL, and ignores where an inner list ends.
    if "TIME ZONE" not in sql_type.name:
        return f"{name}::VARCHAR"
    rest = f"system.main.regexp_replace({name}::VARCHAR, {_ZONED}, '', 'g')"
    return f"system.main.create_sort_key({name}, 'ASC NULLS LAST'), {rest}"


def checksum_query(from_item: str, columns: Mapping[str, SqlType], has_rowid: bool) -> str:
    """One list: the row count, then for each column its type and a sum of hashes that include the row's position."""
    names = [f"c{index}" for index in range(len(columns))]
    sums = ["system.main.count_star()::VARCHAR"]
    for name, sql_type in zip(names, columns.values(), strict=True):
        value = _hashed(name, sql_type)
        total = f"system.main.sum(system.main.hash(place, {value}))"
        sums.append(f"system.main.concat(system.main.typeof(system.main.first({name})), {total})")
    place = "rowid" if has_rowid else "system.main.row_number() OVER ()"
    picked = "".join(f", {quote_name(column)} AS {name}" for column, name in zip(columns, names, strict=True))
    return f"SELECT system.main.list_value({', '.join(sums)}) FROM (SELECT {place} AS place{picked} FROM {from_item})"


def take_checksums(connection: CountedConnection, queries: Sequence[tuple[str, Sequence[str]]]) -> list[Checksums]:
    """Runs each (checksum query, its columns) in one statement, and so on one snapshot."""
    (lists,) = connection.rows("SELECT " + ", ".join(f"({query})" for query, _ in queries))
    return [dict(zip((ROWS, *columns), sums, strict=True)) for (_, columns), sums in zip(queries, lists, strict=True)]
