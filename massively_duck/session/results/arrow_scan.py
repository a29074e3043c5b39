"""Makes a large result ready to be scanned by DuckDB as an Arrow stream."""

from __future__ import annotations

from typing import Any

import pyarrow as pa

from massively_duck.engine.decoding import convert
from massively_duck.sources.connection import ArrowRows, CountedConnection

# DuckDB scans one batch on one thread. This is its row group, and so its own unit of parallel work.
SCAN_BATCH_ROWS = 122_880
_ROWS_AN_ENTRY = 4


def scan_of(connection: CountedConnection, table: pa.Table) -> Any:
    """A handle whose `name` reads the rows for as long as it lives."""
    rows = table if table.num_columns else pa.Table.from_arrays([pa.nulls(table.num_rows)], ["c0"])
    return connection.hold(ArrowRows(rows, SCAN_BATCH_ROWS))


def without_large_dictionaries(table: pa.Table, threads: int) -> pa.Table:
    """DuckDB converts a column's whole dictionary, and does so again for each batch."""
    types, most = table.schema.types, min(table.num_rows // _ROWS_AN_ENTRY, SCAN_BATCH_ROWS)
    targets = [
        kind.value_type
        if isinstance(kind, pa.DictionaryType) and any(len(chunk.dictionary) > most for chunk in table[place].chunks)
        else kind
        for place, kind in enumerate(types)
    ]
    if targets == types:
        return table
    return pa.Table.from_arrays(convert(table.columns, targets, SCAN_BATCH_ROWS, threads), table.column_names)
