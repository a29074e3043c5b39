"""Makes a large result ready to be scanned by DuckDB as an Arrow stream."""

from __future__ import annotations

from typing import Any

import pyarrow as pa

from massively_duck.sources.connection import ArrowRows, CountedConnection
from massively_duck.storage.encoding.unpack import convert

# DuckDB scans one batch on one thread. This is its row group, and so its own unit of parallel work.
SCAN_BATCH_ROWS = 122_880


def scan_of(connection: CountedConnection, table: pa.Table, threads: int) -> Any:
    """A handle whose `name` reads the rows for as long as it lives."""
    rows = _decoded(table, threads) if table.num_columns else pa.Table.from_arrays([pa.nulls(table.num_rows)], ["c0"])
    return connection.hold(ArrowRows(rows, SCAN_BATCH_ROWS))


def _large_dictionaries(table: pa.Table) -> list[int]:
    """DuckDB converts a column's whole dictionary again for each batch."""
    coded = (index for index, kind in enumerate(table.schema.types) if isinstance(kind, pa.DictionaryType))
    return [
        index for index in coded if any(len(chunk.dictionary) > SCAN_BATCH_ROWS for chunk in table.column(index).chunks)
    ]


def _decoded(table: pa.Table, threads: int) -> pa.Table:
    for index in _large_dictionaries(table):
        column = table.column(index)
        decoded = convert(column, column.type.value_type, SCAN_BATCH_ROWS, threads)
        table = table.set_column(index, table.column_names[index], decoded)
    return table
