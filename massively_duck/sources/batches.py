"""How a source asks DuckDB for rows, so that they arrive in order and in the form that is quickest to encode."""

from __future__ import annotations

from collections.abc import Mapping

from massively_duck.machine import HostLimits
from massively_duck.plan.names import quote_name
from massively_duck.plan.types import SqlType

# DuckDB's threads each build a batch from at most one row group, of 122,880 rows, so asking for more gains nothing.
BATCH_ROWS = 131_072

# Arrow counts an interval's time in 64-bit nanoseconds, and DuckDB's export wraps silently just past this many hours.
INTERVAL_HOURS_LIMIT = 2_562_047

# Of the host's memory, for each of a load's two queues: DuckDB's of batches, and ours of slabs.
QUEUE_SHARE = 1 / 16

EXPORT_SETTINGS = (
    "SET SESSION preserve_insertion_order = true",
    # Decimals of up to 18 digits in 4 or 8 bytes instead of 16.
    "SET SESSION arrow_output_version = '1.5'",
    # Booleans as bytes and UUIDs as 16 bytes instead of text.
    "SET SESSION arrow_lossless_conversion = true",
    "SET SESSION produce_arrow_string_view = false",
)

_EXPRESSIONS = {
    "ENUM": "system.main.enum_code({0})",
    # Clamped, so that the encoder sees an interval that is too long and refuses it.
    "INTERVAL": (
        f"CASE WHEN system.main.abs(system.main.hour({{0}})) >= {INTERVAL_HOURS_LIMIT} "
        f"THEN system.main.to_hours({INTERVAL_HOURS_LIMIT}) ELSE {{0}} END"
    ),
}


def buffer_setting(host: HostLimits) -> str:
    """DuckDB's threads leave an export for other queries whenever its buffer is full, so this sets a load's share."""
    nbytes = min(max(24 * host.cores, 128) << 20, 384 << 20, int(host.memory * QUEUE_SHARE))
    return f"SET SESSION streaming_buffer_size = '{nbytes}B'"


def export_list(columns: Mapping[str, SqlType]) -> str:
    """The select list that exports these columns under their own names. With none, it only counts rows."""
    items = (f"{exported(quote_name(name), sql_type)} AS {quote_name(name)}" for name, sql_type in columns.items())
    return ", ".join(items) or "true AS present"


def exported(value: str, sql_type: SqlType) -> str:
    return _EXPRESSIONS.get(sql_type.name, "{0}").format(value)
