"""What the decision log says of columns that were not resident. `report` draws its advice from that.

docs/routing.md lists the fields.
"""

from __future__ import annotations

import hashlib
import math
import re
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

from massively_duck.plan.derived import DerivedColumn, UnnestedTable
from massively_duck.plan.names import quote_name, quote_text
from massively_duck.routing.decision import DUCKDB, KERNEL

if TYPE_CHECKING:
    from massively_duck.routing.choice import Choice
    from massively_duck.routing.cost.estimate import CostEstimate
    from massively_duck.routing.query import PlannedQuery
    from massively_duck.sources.source import Source, Version

_PLAIN_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)


def missing_entry(
    query: PlannedQuery, estimate: CostEstimate, choice: Choice, times: Mapping[str, float], load_factor: float
) -> dict[str, Any] | None:
    """The tables that a query lacked, and what it would take with them. None if they would not make it faster."""
    if choice.best == DUCKDB or choice.best not in times:
        return None
    tables = []
    for missing in estimate.missing:
        source, columns = query.sources[missing.name], query.prepared.columns[missing.name]
        load_ms = {column: load_factor * ms for column, ms in missing.column_ms.items()}
        is_derived = isinstance(missing.name, UnnestedTable) or DerivedColumn in map(type, columns)
        # One that a relation holds, and no name does, has this label.
        is_anonymous = source.kind == source.label == "frame" and not re.search(r"\bframe\b", query.sql)
        can_pin = not (missing.pinned or missing.appended or is_derived or is_anonymous)
        tables.append(table_entry(source, missing.version, columns, load_ms, can_pin))
    compiles = choice.best == KERNEL and not query.prepared.program.is_compiled
    return {
        "tables": tables,
        "resident_ms": choice.loaded_ms if choice.loaded_ms < math.inf else times[choice.best],
        "compile_ms": estimate.compile_ms if compiles else 0.0,
    }


def table_entry(
    source: Source, version: Version, columns: Collection[str], load_ms: Mapping[str, float], can_pin: bool
) -> dict[str, Any]:
    is_reader = source.kind in ("parquet", "csv") and source.from_item != quote_text(source.label)
    fingerprint = source.fingerprint(version)
    return {
        "name": source.from_item if is_reader else _name(source),
        "kind": "reader" if is_reader else source.kind,
        "columns": sorted(columns),
        "load_ms": load_ms,
        "can_pin": can_pin,
        "lineage": version.lineage,
        "fingerprint": fingerprint and hashlib.sha256(ascii(fingerprint).encode()).hexdigest()[:16],
    }


def _name(source: Source) -> str:
    """As `pin` takes it."""
    if source.kind != "table":
        return source.label
    catalog, schema, table = source.name
    parts = re.sub(r"^temp#\d+$", "temp", catalog), schema, table
    return ".".join(part if _PLAIN_NAME.fullmatch(part) else quote_name(part) for part in parts)
